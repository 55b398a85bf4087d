"""Run unattended: the controller, and rolling maintenance."""
