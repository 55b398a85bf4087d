"""Plain KVM hosts, through libvirt. It uses documented names alone, as any other package would."""
