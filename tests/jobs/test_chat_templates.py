"""Chat templates, against Jinja2 as `transformers` sets it up, on the templates of `trl`."""

import importlib.util
import json
import re
import subprocess
from datetime import datetime
from pathlib import Path

import jinja2.ext
import jinja2.sandbox
import pytest
from build_folder import BIN

OPEN, CLOSE = "\ue000", "\ue001"


class Generation(jinja2.ext.Extension):
    """Brackets the output of `{% generation %}`, on which `trl` trains."""

    tags = frozenset({"generation"})

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("bracket"), [], [], body).set_lineno(line)

    def bracket(self, caller):
        return OPEN + caller() + CLOSE


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, **style):
    return json.dumps(value, ensure_ascii=ensure_ascii, **style)


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,
    extensions=[Generation, jinja2.ext.loopcontrols],
)
JINJA.filters["tojson"] = tojson
JINJA.globals |= {"raise_exception": raise_exception, "strftime_now": datetime(2025, 1, 1).strftime}


def chat(*turns, **variables):
    """A turn is a role, a content and maybe more keys. `@` becomes a mark of its message."""
    messages = []
    for index, (role, content, *more) in enumerate(turns):
        marked = json.loads(json.dumps(content).replace("@", f"#{index}#"))
        messages.append({"role": role, "content": marked, **dict(*more)})
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    return {"messages": messages, "add_generation_prompt": False} | tokens | variables


def calls(*arguments):
    functions = [{"name": "weather", "arguments": each} for each in arguments]
    return {
        "tool_calls": [
            {"id": f"call0000{index}", "type": "function", "function": function}
            for index, function in enumerate(functions)
        ]
    }


def result(index):
    return ("tool", "@ 21 °C", {"name": "weather", "tool_call_id": f"call0000{index}"})


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


PROPERTIES = {
    "city": {"type": "string", "description": "Its name, as in 'Zürich' or \"<東京>\""},
    "unit": {"type": "string", "enum": ["C", "F"], "description": "A unit", "default": "C"},
    "days": {"type": "array", "items": {"type": "integer"}, "description": "Days"},
    "area": {"type": "object", "properties": {"km": {"type": "number"}}, "nullable": True},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Looks it up.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"city": "Zürich's", "days": [1, 2], "area": {"km": 1e-5}, "dry": True, "unit": None}
SYSTEM, USER, ASSISTANT = ("system", "Be @ brief."), ("user", "Why @?"), ("assistant", "So @.")
REASONED = ("assistant", "So @.", {"reasoning_content": "Hm.\n", "thinking": "Hm."})
CALL = ("assistant", "", calls(ARGUMENTS))
CHATS = [
    chat(USER, ASSISTANT),
    chat(USER, add_generation_prompt=True),
    chat(SYSTEM, USER, ASSISTANT, USER, ASSISTANT),
    chat(SYSTEM, USER, ASSISTANT, USER, add_generation_prompt=True, enable_thinking=False),
    chat(("user", "\u3000 東京 @ 😀\x1f\n"), ("assistant", "\xa0Ça @ <b>&'\"\\\u2028 ")),
    chat(("system", parts("@")), ("user", parts("@", " b ")), ("assistant", parts("@", "d"))),
    chat(("user", [{"type": "image"}, *parts("@")]), ASSISTANT),
    chat(USER, REASONED, USER, REASONED, enable_thinking=True),
    chat(
        USER, ("assistant", "<think>\nHm.\n</think>\n\n@"), USER, ("assistant", "<think>a</think>@")
    ),
    chat(SYSTEM, USER, add_generation_prompt=True, tools=TOOLS),
    chat(USER, CALL, result(0), ASSISTANT, tools=TOOLS),
    chat(
        USER, ("assistant", "@", calls(ARGUMENTS, {})), result(1), result(0), REASONED, tools=TOOLS
    ),
    chat(USER, ("assistant", None, calls('{"city": "Bern"}')), result(0), USER, tools=TOOLS),
    chat(USER, USER, ASSISTANT, SYSTEM, USER, ASSISTANT, tools=None),
    chat(ASSISTANT, ("narrator", "@"), ("user", ""), ("assistant", "")),
    chat(),
]

SNIPPETS = r"""
{{ [1, 2.0, 1e16, 1e-5, 0.1 + 0.2, -0.0, none, true, (1,), (), {'a': [missing]}] }}
{{ ["it's", 'a"b\'', '\t\x00\x7f\xa0é\u2028\U0001F600\101'] }}
{{ 7 // -2 }} {{ -7 % 3 }} {{ 7.5 // 2 }} {{ 7.5 % -2 }} {{ 2 ** 3 ** 2 }} {{ 2 ** -1 }} {{ 1 / 4 }}
{{ 'ab' * 2 }} {{ 2 * [1] }} {{ 1 ~ 2 * 3 }} {{ 1 < 2 < 2 }} {{ not 1 in [1] }} {{ 0 or '' or [] }}
{{ 1 == 1.0 }} {{ true + 1 }} {{ [1, 2] < [1, 3] }} {{ (1,) == [1] }} {{ 1 if false }} {{ 1_0 }}
{{ text[1] }} {{ text[-2:] }} {{ text[::-2] }} {{ text[9:2:-1] }} {{ text[99] }} {{ text | length }}
{{ text.split() }} {{ text.split(none, 1) }} {{ text.rsplit(none, 1) }} {{ text.rsplit('a', 1) }}
{{ text.strip() }}|{{ text.lstrip('\u3000Éß') }}|{{ text.splitlines() }}|{{ text.rpartition('x') }}
{{ text.title() }} {{ text | title }} {{ text.strip() | capitalize }} {{ text | upper | lower }}
{{ text.find('a') }} {{ text.rfind('a', 0, -3) }} {{ text.count('') }} {{ text.find('', 99) }}
{{ text.replace('', '-') }} {{ 'ab'.replace('', '-', 2) }} {{ 'aaa' | replace('a', 1, 2) }}
{{ 'ab'.startswith(('x', 'a')) }} {{ 'ab'.removesuffix('b') }} {{ '²1'.isdigit() }}
{{ 'a1' is lower }}
{{ '%s %5.1f %-3d|%03d %r %g %%' % ('a', 2.25, 4, -5, 'b', 1e6) }} {{ '%(a)s' | format(a=1) }}
{{ '{} {a} {{}} {:.2f} {:03d}'.format(1, 2, 3, a=none) }} {{ '-'.join('abc') }}
{{ 'a\n\nb\n' | indent }}|{{ 'a\n\nb' | indent('>', true, true) }}
{{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 3 | round }} {{ 2.1 | round(0, 'ceil') }} {{ -3 | abs }}
{{ ' 4_2 ' | int }} {{ '4.9' | int }} {{ 'x' | int(7) }} {{ none | float }} {{ '1e3' | float }}
{{ {'é': [1, {}], 2: (none, '😀\n\x01')} | tojson(indent=2) }} {{ '😀\x7f' | tojson(true) }}
{{ {'b': 1, 'a': [2, 3]} | tojson(sort_keys=true, separators=(',', ':')) }}
{{ '<' + ('"' | safe) + '&' }} {{ '<' ~ ('"' | safe) }} {{ '<a>' | e | e }} {{ ['a' | safe] }}
{{ rows | map(attribute='n') | sum }} {{ rows | sort(attribute='k,n') }}
{{ rows | max(attribute='k') }}
{{ rows | selectattr('n', 'gt', 1) | first }} {{ rows | rejectattr('x') | list | count }}
{{ ['b', 'A', 'a'] | unique | join }} {{ ['b', 'A'] | min }} {{ [1, 2] | reverse | list }}
{{ [1, 2, 3] | select('odd') | map('string') | list }} {{ none | reject | list }} {{ [] | last }}
{{ {'b': 1, 'A': 2} | dictsort }} {{ dict([(1, 2)], **{'a': 3}) }} {{ {'a': 1}.values() | list }}
{{ 1 if [] | select }} {{ {'items': 1}['items'] }} {{ {}['items'] is defined }} {{ {'pop': 1}.pop }}
{{ missing | length }} {{ missing is iterable }} {{ 1 in missing }} {{ '' | d(1, true) }}
{{ none.a }}
{{ range(9, 0, -4) | list }} {{ range(9)[7:1:-2] | list }}
{{ 6 is divisibleby 3 }} {{ 1 is sameas true }}
{% for a, (b, c) in [(1, 'xy')] %}{{ a ~ c }}{% endfor %}
{% for a in [] %}{% else %}e{% endfor %}
{% for a in 'abc' if a > 'a' %}{{ loop.revindex ~ loop.last ~ loop.nextitem }}{% endfor %}
{% for a in 'abc' %}{{ loop.cycle(1, 2) ~ loop.previtem ~ loop.length }}{% endfor %}
{% set n = namespace() %}{% for i in range(5) if not n.a %}{% set n.a = i %}{{ i }}{% endfor %}
{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = 5 %}{{ a }}{% endfor %}{{ a }}
{% for i in [1] %}{{ text }}{% continue %}{% else %}e{% endfor %}{% set text = 1 %}
{% macro f(n, by=n) %}{{ by ~ (f(n - 1) if n) ~ a }}{% endmacro %}{% set a=7 %}{{ f(2, by=9) }}
{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(*[1, 2], b=3) }}
{% set a | upper %}x{% set b = 1 %}{% endset %}{{ a ~ b }}
{% filter trim | title %} a b {% endfilter %}
{{ strftime_now('%a %-d %B %Y, %H:%M%z %%') }} {{ {'a': {'b': 1}}.a.b }} {{ [[1, 2]].0.1 }}
{{ missing.a }}
{{ 'a' + 1 }}
{{ rows | select | length }}
{{ rows.append(1) }}
""".strip().splitlines()
SNIPPETS += [
    "a\r\n  {% if 1 %}\n b\n\t{# c #}\n  {{ 1 }}\n {%+ endif +%}\n",
    "x {% if 1 -%} \n y {%- endif %}\n\n",
    " {% raw %}\n{{ a }}{% b %}\n  {% endraw %}\nc {#- d -#} e {%- raw -%} f {%- endraw -%} g",
]
SNIPPET_VARIABLES = {
    "text": "\u3000Éßa 東京\x1cǆa's-b\nΩΣ ",
    "rows": [{"k": "b", "n": 1}, {"k": "A", "n": 3}, {"k": "a", "n": 2}],
}


def probe(sources, variables):
    request = json.dumps({"templates": sources, "variables": variables}).encode()
    done = subprocess.run([BIN / "jinja_probe"], input=request, capture_output=True, timeout=480)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def judged(template, variables):
    """The text with its generation blocks in brackets, or else the exception."""
    try:
        return template.render(variables)
    except (jinja2.TemplateError, TypeError, ValueError, AttributeError) as error:
        return error


def assert_same(ours, theirs, where):
    if isinstance(theirs, str):
        assert ours.get("text") == re.sub(f"[{OPEN}{CLOSE}]", "", theirs), (where, ours)
    else:
        assert "error" in ours, (where, theirs)
        if type(theirs) is jinja2.TemplateError:
            assert ours["error"].endswith(f": {theirs}"), where


@pytest.fixture(scope="module")
def renderings():
    """A name, the messages, our result and Jinja2's, for each template and each chat."""
    package = importlib.util.find_spec("trl")
    if not package:
        pytest.skip("it needs the package trl")
    paths = sorted(Path(package.origin).parent.rglob("*.jinja"))
    assert paths
    sources = [path.read_text(encoding="utf-8") for path in paths]
    rows = []
    for path, source, results in zip(paths, sources, probe(sources, CHATS), strict=True):
        template = JINJA.from_string(source)
        for index, (variables, ours) in enumerate(zip(CHATS, results, strict=True)):
            name = f"{path.stem} on chat {index}"
            rows.append((name, variables["messages"], ours, judged(template, variables)))
    return rows


def owner(turns, begin, end):
    """The message whose turn holds these bytes."""
    return next((message for message, first, last in turns if first <= begin and end <= last), None)


def test_the_language_is_jinja2s():
    for source, (ours,) in zip(SNIPPETS, probe(SNIPPETS, [SNIPPET_VARIABLES]), strict=True):
        assert_same(ours, judged(JINJA.from_string(source), SNIPPET_VARIABLES), source)


def test_real_templates_render_or_raise_as_in_jinja2(renderings):
    for name, _, ours, theirs in renderings:
        assert_same(ours, theirs, name)


def test_an_assistants_turn_holds_its_content_and_no_other(renderings):
    wrong = []
    for name, messages, ours, _ in renderings:
        for mark in re.finditer(rb"#(\d)#", ours.get("text", "").encode()):
            writer, holder = int(mark[1]), owner(ours["turns"], *mark.span())
            roles = [messages[index]["role"] for index in (writer, holder) if index is not None]
            if "assistant" in roles and holder != writer:
                wrong.append((name, writer, holder))
    assert not wrong


def test_generation_blocks_lie_in_the_assistants_turns(renderings):
    wrong = []
    for name, messages, ours, theirs in renderings:
        if isinstance(theirs, Exception):
            continue
        begin = 0
        for index, part in enumerate(re.split(f"[{OPEN}{CLOSE}]", theirs)):
            end = begin + len(part.encode())
            # Phi's templates add an end token after their loop.
            is_last_token = part == "</s>" and end == len(ours["text"].encode())
            if index % 2 == 1 and part and not is_last_token:
                holder = owner(ours["turns"], begin, end)
                if holder is None or messages[holder]["role"] != "assistant":
                    wrong.append((name, part))
            begin = end
    assert not wrong
