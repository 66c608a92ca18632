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

wording of rules that fail to run:
- 201 DEFINE widgets:
    type: object
    properties:
      r0:
        type: object
        properties: &fields {a: &short {type: string, maxLength: 9}, missing: *short, big: {type: integer}}
        x-kubernetes-validations: [{rule: "int(self.a) > 1"}]
      r1:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "uint(self.a) > 1u"}]
      r2:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "double(self.a) > 1.0"}]
      r3:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "bool(self.a)"}]
      r4:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "duration(self.a) > duration('1s')"}]
      r5:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "timestamp(self.a) > timestamp(0)"}]
      r6:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "timestamp(self.big) > timestamp(0)"}]
      r7:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "uint(-self.big) > 1u"}]
      r8:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "int(double(self.big) * 4.0) > 1"}]
      r9:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "self.big + self.big > 1"}]
      r10:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "uint(self.big) * 4u > 1u"}]
      r11:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "self.big % (self.big - self.big) > 1"}]
      r12:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "timestamp('9999-01-01T00:00:00Z') + duration(self.a == 'z' ? '100000h' : '1h') > timestamp(0)"}]
      r13:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "ip(self.a).family() == 4"}]
      r14:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "cidr(self.a).prefixLength() > 1"}]
      r15:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "url(self.a).getHost() == 'a'"}]
      r16:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "semver(self.a).major() == 1"}]
      r17:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "quantity('1' + (self.a == 'z' ? 'm' : '')).asInteger() == 1"}]
      r18:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "self.a.substring(1, 0) == 'a'"}]
      r19:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "self.?missing.value() == 'a'"}]
      r20:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "[1].filter(x, x == self.big).min() == 1"}]
      r21:
        type: object
        properties: *fields
        x-kubernetes-validations: [{rule: "timestamp(0).getHours(self.a) == 1"}]
- 422 CREATE widgets/a: {r0: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r1: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r2: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r3: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r4: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r5: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r6: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r7: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r8: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r9: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r10: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r11: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r12: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r13: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r14: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r15: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r16: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r17: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r18: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r19: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r20: {a: z, big: 4611686018427387904}}
- 422 CREATE widgets/a: {r21: {a: z, big: 4611686018427387904}}
