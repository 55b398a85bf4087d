# Capability reports, as Cinder drivers send them. Capacities are GiB.
reports:
  - backend: h1@lvm
    zone: az1
    capabilities:
      volume_backend_name: lvm
      storage_protocol: iSCSI
      pools:
        - pool_name: fast
          total_capacity_gb: 1000
          free_capacity_gb: 400
          allocated_capacity_gb: 600
          reserved_percentage: 5
          tier: gold
          iops: 20000
        - pool_name: bulk
          total_capacity_gb: 4000
          free_capacity_gb: 2500
          allocated_capacity_gb: 1500
          tier: bronze
          iops: 800
  - backend: h2@rbd
    cluster: ceph@rbd
    zone: az2
    capabilities:
      volume_backend_name: rbd
      storage_protocol: ceph
      total_capacity_gb: 2000
      free_capacity_gb: 1200
      provisioned_capacity_gb: 2800
      thin_provisioning_support: true
      max_over_subscription_ratio: 2
      tier: gold
      iops: 9000
      filter_function: volume.size <= 500
