apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: routes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: routes, kind: Route}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, properties: {observedGeneration: {type: integer}}}
            spec:
              type: object
              required: [host, rules]
              x-kubernetes-validations:
                - rule: self.minReplicas <= self.maxReplicas
                - rule: "!has(self.tls) || self.host in self.tls.hosts"
              properties:
                host:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                    - rule: self.matches('^[a-z0-9.-]+$') && !self.startsWith('.')
                minReplicas: {type: integer, default: 1}
                maxReplicas: {type: integer, default: 10}
                tls:
                  type: object
                  properties:
                    secret: {type: string}
                    hosts: {type: array, maxItems: 16, items: {type: string, maxLength: 253}}
                rules:
                  type: array
                  maxItems: 4096
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, path]
                    x-kubernetes-validations:
                      - rule: self.path.startsWith('/') && !self.path.contains('..')
                      - rule: self.backends.exists(backend, backend.weight > 0)
                    properties:
                      name: {type: string, maxLength: 63}
                      path: {type: string, maxLength: 256}
                      match: {type: string, enum: [Exact, Prefix], default: Prefix}
                      timeout: {type: string, pattern: "^[0-9]+(s|ms)$"}
                      backends:
                        type: array
                        maxItems: 8
                        items:
                          type: object
                          properties:
                            service: {type: string, maxLength: 63}
                            port: {type: integer, minimum: 1, maximum: 65535}
                            weight: {type: integer, default: 1}
