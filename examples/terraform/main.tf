# Ask the placement service for a node, and use it for a VM.
#
#   PLACEMENT_SCHED_TOKEN=... terraform apply -var vmid=200
#
# Each plan asks again and gets the same node: from the claim at first, and from the cluster once
# the guest exists. A plan that is never applied holds the room until claim_time has passed.

terraform {
  required_providers {
    external = { source = "hashicorp/external" }
  }
}

variable "vmid" { type = number }
variable "cores" { default = 2 }
variable "memory_mib" { default = 4096 }
variable "service" { default = "http://127.0.0.1:8780" }

# A script asks, because the `http` data source would keep the token in the state file.
data "external" "placement" {
  program = ["python3", "${path.module}/place.py"]
  query = {
    service = var.service
    resource = jsonencode({
      id     = "vm:${var.vmid}"
      demand = { cpu = var.cores, memory = "${var.memory_mib}MiB" }
    })
  }
}

# Give this to your VM resource as its node. Add that argument to the VM's `ignore_changes`, since
# the controller may move the guest later.
output "node" {
  value = data.external.placement.result.host
}
