# Queues for `posse yunikorn --queues`.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      - name: provided
      - name: user
        create: true
        parent: {name: fixed, value: users}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: research
            maxapplications: 20
            resources:
              guaranteed: {vcore: 64, nvidia.com/gpu: 16}
              max: {nvidia.com/gpu: 64}
          - name: users
            parent: true
            childtemplate:
              resources:
                max: {vcore: 8, nvidia.com/gpu: 1}
