"""JSON schemas for the tests: a list that uses every keyword that can be enforced, and random ones."""

FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]
PATTERNS = [
    r"^[a-z]{2,5}$",
    r"^\d{3}-\d{2,}$",
    r"^(ab|c)+?\.[^\W\d]$",
    r"\w@\S",
    r'^[^"]{1,3}"\\\n$',
    r"^[\u00e0-\u20ac]{2}[^\x00-\u07ff]$|^😀.$",
    r"^(?:[-+]|\s)?[^\s\S]*[^\D]\x01$",
]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def listed(items, **more):
    return {"type": "array", "items": items, **more}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMAS = [
    {"type": "object"},
    {},
    record(name=STRING, age=INTEGER | {"minimum": 0, "maximum": 130}),
    record(**{'a"b\\': {"type": "boolean"}, "ключ": {"type": ["number", "null"]}}),
    {"type": "object", "properties": {"a": INTEGER, "b": STRING, "c": {"const": None}}, "required": ["b", "d"]},
    {"type": "object", "additionalProperties": {"enum": [1, 2]}, "propertyNames": {"pattern": "^[A-C]$"}},
    {"enum": ["red", "green", "é😀\n", 3.5, None, [1, {"a": 2}]]},
    {"type": "string", "enum": ["a", "abc", 1], "minLength": 2},
    STRING | {"minLength": 3, "maxLength": 5},
    {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.1},
    INTEGER | {"exclusiveMinimum": 987654321},
    listed(INTEGER | {"maximum": -7}, minItems=2, maxItems=3),
    {"type": "array", "prefixItems": [STRING, {"type": "null"}], "items": False, "minItems": 1},
    {"anyOf": [record(x=INTEGER), record(x=STRING), listed({"type": "boolean"})]},
    {"oneOf": [record(kind={"const": "cat"}, lives=INTEGER), record(kind={"enum": ["dog", "fox"]}), STRING]},
    {"allOf": [{"properties": {"a": {"minimum": 3}}, "required": ["a"]}, record(a=INTEGER | {"maximum": 5})]},
    {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    {"$ref": "#/$defs/a~1b", "maxItems": 2, "$defs": {"a/b": listed({"$ref": "#/$defs/a~1b"})}},
    *(STRING | {"format": name} for name in FORMATS),
    *(STRING | {"pattern": pattern} for pattern in PATTERNS),
]


def random_schema(rng, depth):
    """Keywords thrown together, whether or not they suit each other."""

    def inner():
        return random_schema(rng, depth - 1)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def number():
        return rng.choice([rng.randint(-20, 20), round(rng.uniform(-3, 3), 2), rng.uniform(-1e6, 1e6)])

    def constant():
        return rng.choice([None, True, 1, 1.0, -2.5, "", "ab", "é", [], [1], {"a": 1}])

    def count():
        return rng.randint(0, 3)

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    makers = {
        "type": lambda: rng.sample(types, rng.randint(1, 3)),
        "enum": lambda: some(constant),
        "const": constant,
        "pattern": lambda: rng.choice(PATTERNS),
        "required": lambda: rng.sample("abc", 2),
        "$ref": lambda: "#/$defs/shared",
    }
    makers |= dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], number)
    makers |= dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], count)
    if depth > 0:
        makers |= dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner)
        makers |= dict.fromkeys(["prefixItems", "anyOf", "oneOf", "allOf"], lambda: some(inner))
        makers["properties"] = lambda: {name: inner() for name in rng.sample("abc", 2)}
    if rng.random() < 0.05:
        return rng.random() < 0.5
    weights = [6 if name in ("type", "properties") else 1 for name in makers]
    return {name: makers[name]() for name in rng.choices(list(makers), weights, k=rng.randint(1, 4))}
