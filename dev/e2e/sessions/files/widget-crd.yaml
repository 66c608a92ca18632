# GROUP is replaced, so that each test has a kind of its own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.GROUP
spec:
  group: GROUP
  scope: Namespaced
  names: {kind: Widget, plural: widgets, shortNames: [wd]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}
    additionalPrinterColumns:
    - {name: Count, type: integer, jsonPath: .spec.count}
    - {name: Colour, type: string, jsonPath: .spec.colour}
    schema:
      openAPIV3Schema:
        type: object
        description: A small device.
        properties:
          spec:
            type: object
            description: What the widget should be.
            required: [count]
            properties:
              count: {type: integer, minimum: 0, description: How many to make.}
              colour: {type: string, enum: [red, green], default: red, description: The paint.}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
