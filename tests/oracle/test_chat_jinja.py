"""The Jinja interpreter against Jinja itself, and its errors and limits."""

import random
import struct

import pytest
from chat_kit import assert_same, case, ours, split_by_marks, theirs
from runners import ARGUMENT, FORMAT, UNSUPPORTED

DATA = {
    "s": " Héllo, wörld-it's (ß)\n",
    "rows": [{"n": "b", "v": 2, "t": {"k": 1}}, {"n": "A", "v": 2.5, "t": {"k": 0}}, {"n": "a", "t": {"k": 1}}],
    "d": {"b": 1, "items": [None, True], "A": {}, "q": "\"\\\x00\x1f\x7f\u0085\u00a0\u200b🦆\U000e0001'\b"},
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, true + true, -2 | abs, +1, 1_000, 1e3
1 ~ 2 * 3 ~ none ~ nothing, 'a' "b" * 2, 2 * [1], (1,) + (2,), (), [], {}, {1: (2, 3), 'k': {'x': [],},}
1 < 2 <= 2, 3 > 2 > 2, 1 == 1.0 == true, 'é' > 'z', [1, 2] < [1, 3], [1] == (1,), d == d, nothing == missing
not 1 == 2, not none and 'x', '' or [] or 0, 1 if 0 else 2 if 0 else 3, (1 if 0) is defined, 1 or nothing.x
'wö' in s, '' in s, 'b' in d, 2 not in [1], 'x' in nothing, 2 in range(3), 1 is in [1], 'x' is not in 'abc'
'\x41\u00e9\U0001F986\101\q\n\'\"\\', "it's", 'say "x"', '}}', '%}'
s[2], s[-3], s[99], s[1:4], s[-4:], s[:-99], s[::2], s[::-1], s[5:1:-2], s[none:3], s | length, s | list, s | last
rows[0].n, rows.1.t.k, rows[-1]['n'], rows[5], rows[1:] | length, range(5)[::-2] | list, d.zz, none.x, (1).x
d['items'], d.items() | list, d.keys() | list, d.values() | first, d.get('b'), d.get('z'), d.get('z', 5)
rows[0]['items'] is callable, rows[0]['keys']() | list, d | items | list, nothing | items | list
d, d | tojson, d | tojson(true), d | tojson(indent=2), d | tojson(indent='\t', sort_keys=true), [] | tojson(indent=0)
rows | tojson(separators=(',', ':')), {1: 2, none: (3,), 1.5: 0} | tojson, [[1], {}] | tojson(indent=0), s | string
s.strip(), s.lstrip(), s.rstrip('\n)ß'), s | trim, 'xéx' | trim('x'), '\u3000\x1c a\u200b'.strip(), 5 | trim
s.split(), s.split(','), s.split(none, 1), s.rsplit(none, 1), s.rsplit('l', 2), 'a,'.split(','), ''.split(), ''.split(',')
'a\r\nb\n\nc\u2028'.splitlines(), 'a\nb'.splitlines(true), s.find('w'), s.rfind('l'), s.find('z'), s.count('l'), s.count('')
s.startswith(' H'), s.endswith(('x', '\n')), s.startswith(()), s.removeprefix(' Hé'), s.removesuffix('x')
s.replace('l', 'LL'), s.replace('l', '', 1), 'ab'.replace('', '-'), 'ab'.replace('', '-', 2), ''.replace('', '-'), 12 | replace(1, 3)
s.upper(), s | lower, 'éA b'.capitalize(), s[:-4].title(), s[:-4] | title, nothing | upper, none | upper
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ', first=true), '' | indent
'-'.join(['a', 'b']), [1, none] | join(', '), rows | join('|', attribute='n'), d | join, 'abc' | join('.')
'%s=%d%%' % ('a', 1), '%s' % [1], '%s %s' | format(1, s), '{}é{}{{}}'.format(1, 'x'), '{1}{0}{k}'.format(1, 2, k=3)
('<' + s | safe + '"') | string ~ '<', (s | e | e) ~ '', ('<' | safe) ~ '<'
nothing | default('x'), none | d('x'), '' | default('x', true), nothing | default, nothing | d(missing) is defined
' 042 ' | int, '-3.9' | int, 'x' | int, 'x' | int(7), none | int, 2.9 | int, true | int, '1e3' | float, 'x' | float, 2 | float
rows | map(attribute='t.k') | list, rows | map(attribute='v', default=0) | sum, ['a b'] | map('replace', ' ', '_') | list
rows | selectattr('v') | list, rows | rejectattr('n', 'eq', 'a') | list, rows | selectattr('v', 'defined') | first
range(9) | select('odd') | reject('divisibleby', 3) | list, [0, 1] | select | list, none | select | list, 1 if [] | select
rows | sort(attribute='n'), rows | sort(true, attribute='t.k'), ['b', 'A', 'a'] | sort(case_sensitive=true), d | dictsort
{'a': 2, 'b': 1} | dictsort(by='value'), d | dictsort(true, reverse=true), ['a', 'A', 'b'] | unique | list
[2, 1, 3] | min, ['a', 'B'] | max, rows | max(attribute='t.k'), [] | max, [] | first, [1, 2] | reverse | list, s | reverse
range(3) | list, range(1, 9, 3) | list, range(3, -1, -1) | list, range(2, 1) | list, range(4) | length, nothing | length
dict(a=1), dict([('a', 1)], b=2), namespace(d, z=1).z, 4 is even, 1 is sameas true, false is sameas false, 2 is gt 1
tools, documents, bos_token, eos_token, strftime_now('%Y-%m-%d %H:%M:%S %a %A %b %B %j %-d %y %%')
""".strip().splitlines()

KIND_TESTS = "defined undefined none boolean true false integer float number string mapping sequence iterable callable"
KINDS = "nothing, none, true, false, 1, 1.0, '', [], (), {}, range(1), [] | select, namespace(), range"

STATEMENTS = [
    "{% for v in [" + KINDS + "] %}" + "".join(f"{{{{ v is {t} }}}} " for t in KIND_TESTS.split()) + "\n{% endfor %}",
    (
        "{% for c in 'aé' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
        "loop['length'], loop.previtem, loop.nextitem }}{% endfor %}"
    ),
    "{% for k, (a, b) in {'x': (1, 2)}.items() %}{{ k ~ a ~ b }}{% endfor %}{% set a, b = 'xy' %}{{ b }}",
    "{% for i in range(9) if i is odd %}{{ i, loop.last, loop.length }}{% else %}none{% endfor %}",
    "{% for i in nothing %}x{% else %}none{% endfor %}{% for i in 1, 2 %}{{ i }}{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for i in range(9) if ns.n < 3 %}{% set ns.n = ns.n + 1 %}{{ i }}{% endfor %}",
    (
        "{% for i in range(3) %}{% for k in range(9) %}{% if k == 1 %}{% continue %}{% elif k == 3 %}{% break %}"
        "{% endif %}{{ loop.index }}{% endfor %}{{ loop.index }};{% endfor %}"
    ),
    "{% set x = 1 %}{% for i in range(2) %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set s = s | trim %}{{ s }}",
    (
        "{% macro f(n, by=n * 2, more=none) %}{{ n, by, more, x, i }}{% set x = 0 %}{% endmacro %}{% set x = 5 %}"
        "{% for i in [1] %}{{ f(1) }}{{ f(1, more=3) | upper }}{% endfor %}{{ x }}"
    ),
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(30) }}",
    "{% for i in [7] %}{% macro f(a) %}{{ i, a }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% set t | trim | upper %} a{% set y = 1 %}{{ y }} {% endset %}[{{ t }}{{ y }}]{% filter upper %}b{% endfilter %}",
    "{% generation %}{% set y = 1 %}a{{ y }}{% endgeneration %}{{ y }}",
    "{% set a = 'x' ~ 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b + b }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c, b + b }}",
    "a\r\nb\rc{{ '\r\n' }}{{ 'd\\\ne' }}{ }} %} {# {{ #}\n\n",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}ok",
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions_and_statements(build):
    cases = [case(t, **DATA) for t in ["{{ " + e + " }}" for e in EXPRESSIONS] + STATEMENTS]
    assert assert_same(build, cases) == len(cases), [theirs(c) for c in cases if not isinstance(theirs(c), str)]


def test_floats_and_dates(build):
    rng = random.Random(1)
    floats = [struct.unpack("<d", struct.pack("<Q", rng.randrange(0x7FF0 << 48)))[0] for _ in range(300)]
    floats += [sign * m * 10.0**e for e in range(-8, 24) for m in (1, 1.25) for sign in (1, -1)] + [0.0, 5e-324]
    cases = [case("{{ x }} {{ x | tojson }} {{ [x[-3] * 1e300] }} {{ (x[-4] * 1e300) | tojson }}", x=floats)]
    cases += [case("{{ strftime_now('%F %T %a %j') }}", now=rng.randrange(2**33)) for _ in range(100)]
    assert assert_same(build, cases) == len(cases)


def test_white_space_control(build):
    rng = random.Random(2)

    def gap():
        return "".join(rng.choices([" ", "\t", "\n", "\n", "x", "\u00a0"], k=rng.randrange(4)))

    def tag(opening, inside, closing, signs=("", "", "-", "+")):
        return opening + rng.choice(("", "", "-", "+")) + inside + rng.choice(signs) + closing + gap()

    pieces = [
        lambda: tag("{%", " set a = 1 ", "%}"),
        lambda: tag("{#", " note ", "#}"),
        lambda: tag("{{", " 1 ", "}}", ("", "-")),
        lambda: tag("{%", " raw ", "%}", ("", "-")) + "{{" + gap() + tag("{%", " endraw ", "%}"),
    ]
    cases = [case(gap() + "".join(rng.choice(pieces)() for _ in range(4))) for _ in range(400)]
    assert assert_same(build, cases) == len(cases)


def test_marks_follow_the_bytes(build):
    """Random chains of string operations, on Cyrillic from a message and Latin from the template."""
    rng = random.Random(3)
    steps = """'ab' + X; X ~ m; X[1:]; X[::-1]; X[-7:-1]; X.strip('aб'); X.split('b') | join('c'); X.replace('в', 'd');
        X.replace('a', m); X | upper; X.title(); X * 2; X | list | sort | join; [X] | tojson; {X: 1} | string;
        'a%s' % X; 'a{}'.format(X); X | indent('a', true); X.rsplit('г', 1)[0]; X | e | string ~ ''; f(X)"""
    cases = []
    for _ in range(300):
        chain = "m"
        for step in rng.choices(steps.split(";"), k=4):
            chain = step.strip().replace("X", f"({chain})")
        cases.append(case("{% macro f(x) %}z{{ x }}{% endmacro %}{{ " + chain + " }}", m="бвгдб"))
    assert assert_same(build, cases) == len(cases)
    for got in ours(build, cases):
        marked, own = split_by_marks(got)
        assert own.isascii() and not any(c.isascii() for c in marked)


def test_an_escape_keeps_its_mark(build):
    (got,) = ours(build, [case("{{ ('\n' + m) | tojson(true) }}", m='"é')])
    assert split_by_marks(got) == ('\\"\\u00e9', '"\\n"')


def test_a_template_saved_with_a_bom_and_crlf(build):
    clean = "{% if true %}\n  a\n{% endif %}\nb\n"
    assert ours(build, [case("\ufeff" + clean.replace("\n", "\r\n"))])[0]["text"] == theirs(case(clean))


def test_building_up_a_string_or_a_list_is_linear(build):
    template = """{% set ns = namespace(text='', seen=[]) %}{% for m in messages %}
        {% set ns.text = ns.text + m.role + ': ' ~ m.content %}{% set ns.seen = ns.seen + [m] %}
        {% endfor %}{{ ns.text }}{{ ns.seen | length }}"""
    assert assert_same(build, [case(template, [{"role": "user", "content": "word " * 20}] * 5000)])


def repeat(start, step, count):
    template = "{% set ns = namespace(x=START) %}{% for i in range(COUNT) %}{% set ns.x = STEP %}{% endfor %}"
    return template.replace("START", start).replace("STEP", step).replace("COUNT", str(count))


FAILURES = [
    ("{{ 1 + }}", FORMAT, "expected an expression, found '}}'"),
    ("{{ (1 }}", FORMAT, "expected ), found '}}'"),
    ("{{ 1 $ 2 }}", FORMAT, "expected }}, found '$'"),
    ("{{ 'a }}", FORMAT, "a string is not closed"),
    ("{{ '\\ud800' }}", FORMAT, "bad \\u escape"),
    ("{# a", FORMAT, "a comment is not closed"),
    ("{% raw %}", FORMAT, "raw has no endraw"),
    ("{% if 1 %}a", FORMAT, "expected endif, found the end"),
    ("{% if 1 %}{% endfor %}", FORMAT, "expected endif, found 'endfor'"),
    ("{% endif %}", FORMAT, "expected a statement, found 'endif'"),
    ("{% break %}", FORMAT, "'break' is outside a loop"),
    ("{% include 'x' %}", UNSUPPORTED, "the tag 'include' is not supported"),
    ("{{ 1 | wordwrap }}", UNSUPPORTED, "the filter 'wordwrap' is not supported"),
    ("{{ 'a' | trim(1, 2) }}", UNSUPPORTED, "'trim' takes at most 1"),
    ("{{ 2 ** 64 }}", UNSUPPORTED, "an integer passes 64 bits"),
    ("{{ a.b }}", ARGUMENT, "'a' is undefined"),
    ("{{ 'a' + messages[0].name }}", ARGUMENT, "'name' is undefined"),
    ("{{ messages.append(1) }}", ARGUMENT, "'append' is undefined"),
    ("{{ 'a' + 1 }}", ARGUMENT, "cannot apply '+' to a string and an integer"),
    ("{{ 1 // 0 }}", ARGUMENT, "division by zero"),
    ("{% for t in tools %}{% endfor %}", ARGUMENT, "cannot loop over none"),
    ("{% set a, b = [1] %}", ARGUMENT, "cannot unpack 1 values into 2 names"),
    ("{% set messages.x = 1 %}", ARGUMENT, "cannot set an attribute of a list"),
    # The limits.
    ("{{ range(100001) }}", UNSUPPORTED, "limit of 100000 items"),
    ("{{ " + "a" * 129 + " }}", UNSUPPORTED, "limit of 128 bytes"),
    ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", UNSUPPORTED, "steps"),
    ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}", UNSUPPORTED, "over the limit"),
    (repeat("1", "[ns.x, ns.x]", 60) + "{{ ns.x == ns.x }}", UNSUPPORTED, "steps"),
    ("{{ ('a' * 200000 + 'b') in 'a' * 900000 }}", UNSUPPORTED, "steps"),
    ("{{ '' * 10 ** 18 }}", UNSUPPORTED, "steps"),
    (repeat("'a'", "ns.x + ns.x", 60), UNSUPPORTED, "bytes of memory"),
    ("{{ [1] * 10 ** 12 }}", UNSUPPORTED, "bytes of memory"),
    ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", UNSUPPORTED, "400 deep"),
    (repeat("1", "[ns.x]", 9999) + "{{ ns.x | tojson }}", UNSUPPORTED, "400 deep"),
    ("{{ " + "(" * 9999 + " }}", UNSUPPORTED, "400 deep"),
    ("{{ " + "-" * 9999 + "1 }}", UNSUPPORTED, "400 deep"),
    ("{{ " + "not " * 9999 + "1 }}", UNSUPPORTED, "400 deep"),
    ("{{ 1" + " + 1" * 9999 + " }}", UNSUPPORTED, "400 deep"),
    ("{{ 1" + " if 1 else 1" * 9999 + " }}", UNSUPPORTED, "400 deep"),
    ("{% set " + "(" * 9999 + " %}", UNSUPPORTED, "400 deep"),
    ("{% if 1 %}" * 9999, UNSUPPORTED, "400 deep"),
]


@pytest.mark.parametrize(("template", "status", "cause"), FAILURES, ids=[f[0][:40] for f in FAILURES])
def test_a_failure_names_its_line_and_cause(build, template, status, cause):
    (got,) = ours(build, [case("{# one\n#}{{ 'two\n' }}" + template)])
    assert got["status"] == status
    assert got["error"].startswith("chat template, line 3: ") and cause in got["error"]


def test_limits_on_the_inputs(build):
    deep = []
    for _ in range(500):
        deep = [deep]
    large, nested = ours(build, [case("a" * 262145), case("a", x=deep)])
    assert large == {"status": UNSUPPORTED, "error": "the chat template has 262145 bytes, over the limit of 262144"}
    assert nested == {"status": ARGUMENT, "error": "nested more than 400 deep"}


def test_damaged_templates_render_or_fail_cleanly(build):
    rng = random.Random(4)
    seeds = ["{{ " + e + " }}" for e in EXPRESSIONS] + STATEMENTS
    cases = []
    for _ in range(3000):
        a, b = rng.choices(seeds, k=2)
        cut, start = rng.randrange(len(a)), rng.randrange(len(b))
        cases.append(case(a[:cut] + b[start : start + rng.randrange(12)] + a[cut + rng.randrange(8) :], **DATA))
    answers = ours(build, cases)
    assert len(answers) == len(cases) and sum("text" in got for got in answers) > 100
    assert all("text" in got or got["error"].startswith("chat template, line ") for got in answers)
