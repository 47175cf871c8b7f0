# For clusters without Volcano. Applying this where Volcano is installed would overwrite its definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [q]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Usage, type: string, jsonPath: .status.usage}
        - {name: Backlog, type: string, jsonPath: .status.backlog}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A share of the cluster, which PodGroups name in spec.queue.
          type: object
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The queue above it. Empty means the root.
                  type: string
                weight:
                  description: Its share, against its siblings' weights.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 65535
                  default: 1
                priority:
                  description: The higher is served first, whatever the shares.
                  type: integer
                  format: int32
                  minimum: 0
                capability:
                  description: The most that it uses. A resource that is left out is unlimited.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                deserved:
                  description: A share that is lent while idle, and can be taken back.
                  type: object
                  additionalProperties: *quantity
                guarantee:
                  description: Held back from other queues, even while idle.
                  type: object
                  properties:
                    resource: {type: object, additionalProperties: *quantity}
                reclaimable:
                  description: Whether other queues may evict its pods. Absent means true.
                  type: boolean
                affinity:
                  description: The node groups that its pods use or avoid.
                  type: object
                  properties:
                    nodeGroupAffinity: &groups
                      type: object
                      properties:
                        requiredDuringSchedulingIgnoredDuringExecution: {type: array, items: {type: string}}
                        preferredDuringSchedulingIgnoredDuringExecution: {type: array, items: {type: string}}
                    nodeGroupAntiAffinity: *groups
                # The next three do not affect placement. They are here so that existing manifests apply.
                dequeueStrategy: {type: string, enum: [traverse, fifo], default: traverse}
                type: {type: string}
                extendClusters:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      weight: {type: integer, format: int32}
                      capacity: {type: object, additionalProperties: *quantity}
            status:
              type: object
              properties:
                state:
                  description: A queue with no state is open.
                  type: string
                  enum: [Open, Closing, Closed, Unknown]
                allocated:
                  description: The requests of the pods that are placed in it or below it.
                  type: object
                  additionalProperties: *quantity
                usage:
                  description: The GPUs and CPUs that it uses, as kubectl shows them.
                  type: string
                backlog:
                  description: The same for its pods that wait.
                  type: string
                pending: {type: integer, format: int32}
                inqueue: {type: integer, format: int32}
                running: {type: integer, format: int32}
                unknown: {type: integer, format: int32}
                completed: {type: integer, format: int32}
                reservation:
                  type: object
                  properties:
                    nodes: {type: array, items: {type: string}}
                    resource: {type: object, additionalProperties: *quantity}
