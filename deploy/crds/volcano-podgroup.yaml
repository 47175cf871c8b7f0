# For clusters without Volcano. Applying this where Volcano is installed would overwrite its definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      # No status subresource, as in Volcano: clients write the status through the main object.
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A gang. Pods join it with the annotation scheduling.k8s.io/group-name.
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember:
                  description: How many pods must start together.
                  type: integer
                  format: int32
                  minimum: 0
                minTaskMember:
                  description: The minimum of each role. A pod's volcano.sh/task-spec names its role.
                  type: object
                  additionalProperties: {type: integer, format: int32}
                minResources:
                  description: What the group needs from its queue to be admitted before it has pods.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                queue: {type: string, default: default}
                priorityClassName: {type: string}
                networkTopology: &topology
                  description: Keeps the pods under one HyperNode, as a rule (hard) or a preference (soft).
                  type: object
                  properties:
                    mode: {type: string, enum: [hard, soft], default: hard}
                    highestTierAllowed: {type: integer, minimum: 0}
                    highestTierName: {type: string}
                  not:
                    required: [highestTierAllowed, highestTierName]
                subGroupPolicy:
                  description: Splits the pods into smaller gangs. A pod follows the first policy that it matches.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      labelSelector:
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {type: string}
                                values: {type: array, items: {type: string}}
                      matchLabelKeys:
                        description: Pods with equal values of these labels form one subgroup.
                        type: array
                        items: {type: string}
                      subGroupSize: {type: integer, format: int32, minimum: 1, default: 1}
                      minSubGroups: {type: integer, format: int32, minimum: 0, default: 0}
                      networkTopology: *topology
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Inqueue, Running, Unknown, Completed]}
                running: {type: integer, format: int32}
                succeeded: {type: integer, format: int32}
                failed: {type: integer, format: int32}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      transitionID: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
