# Ask the placement service for a node, then create the VM there.
#
#   PLACEMENT_SCHED_TOKEN=... ansible-playbook place.yml -e vmid=200
#
# The claim's id is the one under which Proxmox will show the guest, so the claim ends by itself.
# Running this again gives the same node.
- hosts: localhost
  gather_facts: false
  vars:
    service: http://127.0.0.1:8780
    cores: 2
    memory_mib: 4096
    authorized:
      Authorization: "Bearer {{ lookup('env', 'PLACEMENT_SCHED_TOKEN') }}"
  tasks:
    - name: Claim room
      ansible.builtin.uri:
        url: "{{ service }}/v1/placements"
        method: POST
        headers: "{{ authorized }}"
        body_format: json
        body:
          id: "vm:{{ vmid }}"
          demand: {cpu: "{{ cores }}", memory: "{{ memory_mib }}MiB"}
        status_code: [200, 201, 409]
      register: placement
      no_log: true  # the arguments hold the token

    - name: Say why nothing fits
      ansible.builtin.fail:
        msg: "{{ placement.json.error }}"
      # With a host, the guest exists already and has another size.
      when: placement.json.host is not defined

    - name: Say where an existing guest is
      when: placement.status != 201
      ansible.builtin.debug:
        msg: "vm:{{ vmid }} has the node {{ placement.json.host }}"

    - name: Create the VM
      when: placement.status == 201
      block:
        # Put your own task here, such as community.proxmox.proxmox_kvm with this node.
        - name: Stand in for creating it
          ansible.builtin.debug:
            msg: "create vm:{{ vmid }} on {{ placement.json.host }}"
      rescue:
        - name: Give the room back
          ansible.builtin.uri:
            url: "{{ service }}/v1/placements/vm:{{ vmid }}"
            method: DELETE
            headers: "{{ authorized }}"
            status_code: [204, 404]
          no_log: true

        - name: Fail all the same
          ansible.builtin.fail:
            msg: "vm:{{ vmid }} could not be created"
