# What matters here is the wording of each refusal.
wording of schemas:
- 201 DEFINE widgets:
    type: object
    properties:
      one: {type: object, properties: &pair {a: {type: string}, b: {type: string}}, oneOf: &either [{required: [a]}, {required: [b]}]}
      any: {type: object, properties: *pair, anyOf: *either}
      all: {type: object, properties: *pair, allOf: *either}
      never: {type: object, properties: *pair, not: {required: [a]}}
      time: {type: string, format: date-time}
      small: {type: integer, format: int32}
      letter: {type: string, maxLength: 1}
      items: {type: array, items: {type: string}, maxItems: 1}
      some: {type: object, additionalProperties: {type: string}, minProperties: 1}
      ratio: {type: number, minimum: 0.00001, maximum: 1000000, multipleOf: 0.5}
      count: {type: integer, maximum: 1000000}
      ruled: {type: object, properties: *pair, x-kubernetes-validations: [{rule: self.a == 'a'}]}
- 422 CREATE widgets/a: {one: {}}
- 422 CREATE widgets/a: {one: {a: a, b: b}}
- 422 CREATE widgets/a: {any: {}}
- 422 CREATE widgets/a: {all: {}}
- 422 CREATE widgets/a: {all: {a: a}}
- 422 CREATE widgets/a: {never: {a: a}}
- 422 CREATE widgets/a: {time: 1}
- 422 CREATE widgets/a: {time: 1.5}
- 422 CREATE widgets/a: {time: true}
- 422 CREATE widgets/a: {time: {}}
- 422 CREATE widgets/a: {small: a}
- 422 CREATE widgets/a: {small: 1.5}
- 422 CREATE widgets/a: {letter: ab}
- 422 CREATE widgets/a: {items: [a, b]}
- 422 CREATE widgets/a: {some: {}}
- 422 CREATE widgets/a: {ratio: 2000000.5}
- 422 CREATE widgets/a: {ratio: -0.5}
- 422 CREATE widgets/a: {ratio: 0.7}
- 422 CREATE widgets/a: {count: 2000000}
- 422 CREATE widgets/a: {ruled: {a: b}}
- 422 CREATE widgets/a: {ruled: {}}
