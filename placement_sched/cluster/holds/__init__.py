"""What leases hold on each host, and when."""
