# For clusters without Volcano. Applying this where Volcano is installed would overwrite its definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  scope: Cluster
  names: {kind: HyperNode, plural: hypernodes, singular: hypernode, shortNames: [hn]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Tier, type: integer, jsonPath: .spec.tier}
        - {name: Tier name, type: string, jsonPath: .spec.tierName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A network domain, made of nodes or of narrower HyperNodes.
          type: object
          properties:
            spec:
              type: object
              required: [tier]
              properties:
                tier:
                  description: The lower the tier, the closer the members are to each other.
                  type: integer
                  minimum: 0
                tierName: {type: string}
                members:
                  type: array
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string, enum: [Node, HyperNode]}
                      selector:
                        type: object
                        oneOf:
                          - required: [exactMatch]
                          - required: [regexMatch]
                          - required: [labelMatch]
                        properties:
                          exactMatch:
                            type: object
                            properties:
                              name: {type: string}
                          regexMatch:
                            type: object
                            properties:
                              pattern: {type: string}
                          labelMatch:
                            description: For members of type Node only.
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
            status:
              description: Written by Volcano's controller, if it runs.
              type: object
              properties:
                nodeCount: {type: integer, format: int64}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
