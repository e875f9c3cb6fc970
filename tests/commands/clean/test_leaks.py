"""`decontaminate` finds an item in any layout, and reads benchmarks as `tokenize` reads inputs."""

import html
import itertools
import json
import random
import textwrap

import pytest

from rayprep import RayprepError
from tests.commands.clean.cleaning import decontaminate, emptied, lines_of
from tests.commands.clean.plain import prose
from tests.texts import write_jsonl
from tests.tokenizers_used import T5


def text(seed, length):
    return " ".join(prose(seed, length))


def page(body, seed=0):
    return f"{text(f'before {seed}', 12)}\n{body}\n{text(f'after {seed}', 12)}"


@pytest.fixture
def found(corpus_of, out):
    def search(pages, benchmark, tokenize=None, **options):
        corpus = corpus_of([page(body, n) for n, body in enumerate(pages)], **tokenize or {})
        benchmark = {"quiz": lambda items=benchmark: items} if isinstance(benchmark, list) else benchmark
        return emptied(corpus, decontaminate(corpus, out, benchmark, **options))

    return search


def test_a_question_is_found_with_labels_or_alone(found):
    q, a = text(0, 9), text(1, 5)
    pages = [f"Question: {q}\nAnswer: {a}", q, f"Answer: {a}\nQuestion: {q}", a, q.split(" ", 1)[1]]
    assert found(pages, [{"question": q, "answer": a}], fields="question,answer") == [0, 1, 2]


@pytest.mark.parametrize(
    "stored", [list, lambda it: {"text": it, "label": list("ABCD")}, lambda it: [f"(E) {c}" for c in it]]
)
def test_a_short_question_is_found_with_its_choices(found, stored):
    q, choices = "Which planet is the largest?", ["Mars", "Jupiter", "Venus", "Saturn"]
    labels = "A. B. C. D.", "(1) (2) (3) (4)", "i) ii) iii) iv)", "- - - -"
    lists = ["\n".join(map(" ".join, zip(it.split(), choices, strict=True))) for it in labels]
    leaks = [f"Q: {q}\nChoose one of these:\n{it}" for it in lists] + [f"{', '.join(choices[::-1])}: {q}"]
    others = [q, lists[0], f"{q} A. Io B. Ceres C. Mars D. Pluto", f"{q} {text(0, 20)} {lists[0]}"]
    item = {"question": q, "choices": stored(choices)}
    assert found(leaks + others, [item], fields="question,choices") == [0, 1, 2, 3, 4]


def test_naming_more_fields_never_finds_less(corpus_of, tmp_path):
    chance, items, pages = random.Random(0), [], []
    for n in range(130):
        sizes = [chance.choice([1, 3, 5, 7, 9, 12, 20]) for _ in range(2)]
        q, a = text(f"q {n}", sizes[0]), text("same" if n > 15 else f"a {n}", 14 if n > 15 else sizes[1])
        choices = [text(f"c {n} {k}", chance.choice([1, 2, 5])) for k in range(3)]
        items.append({"q": a if n == 129 else q, "a": a, "c": choices})
        for _ in range(4):
            quoted = chance.sample([q, a, *choices], chance.randint(1, 5))
            body = chance.choice([" ", "\nB. ", "\nThe answer is: "]).join(quoted).split(" ")
            pages.append(page(" ".join(body[chance.choice([0, 0, 2]) :]), len(pages)))
    corpus, quiz = corpus_of(pages), write_jsonl(tmp_path / "quiz.jsonl", items)
    removed = {
        fields: set(emptied(corpus, decontaminate(corpus, tmp_path / fields, quiz, fields=list(fields))))
        for fields in ["q", "a", "c", "qa", "aq", "qc", "ca", "qac", "caq"]
    }
    for fewer, more in itertools.permutations(removed, 2):
        assert not set(fewer) <= set(more) or removed[fewer] <= removed[more]
    assert 0 < len(removed["q"]) < len(removed["qc"]) < len(removed["qac"]) < len(pages)


def test_a_popular_item_goes_and_a_licence_in_an_item_stays(found):
    popular, licence = text(0, 30), text(1, 60)
    pages = [popular] * 1100 + [popular[:150]] + [licence] * 1100 + [f"{licence} def other"]
    assert found(pages, [f"Question: {popular} Answer:", f"{licence} def {text(2, 15)}"]) == list(range(1101))


def test_a_question_is_found_without_the_benchmarks_instruction(found):
    instruction = text("instruction", 20)
    items = [f"{instruction} what{n} {text(n, 8)}" for n in range(150)]
    assert found([f"what7 {text(7, 8)}", f"{instruction} what7 else"], items) == [0]


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("กรุงเทพมหานครและปริมณฑล", "มีประชากรอาศัยอยู่หนาแน่นที่สุดในประเทศเพราะเหตุใดจงอธิบายพร้อมยกตัวอย่าง"),
        ("中华人民共和国消费者权益保护法", "规定经营者在哪些情况下应当承担赔偿责任"),
        ("独立行政法人情報処理推進機構", "が毎年実施している試験のうち受験者が最も多いものはどれですか"),
        ("ព្រះរាជាណាចក្រកម្ពុជា", "មានខេត្តចំនួនប៉ុន្មានហើយខេត្តណាមានប្រជាជនច្រើនជាងគេបំផុត"),
    ],
    ids=["Thai", "Chinese", "Japanese", "Khmer"],
)
def test_a_shared_name_is_no_match(found, name, rest):
    assert found([name, name + rest], [{"q": name + rest, "a": name}], fields="q,a") == [1]


def test_an_item_with_characters_that_the_tokenizer_lacks(found):
    item = "Tôi đã đọc quyển sách về lịch sử Việt Nam ở thư viện của trường"
    assert found([item, "other"], [item], {"tokenizer": T5}) == [0]


A, B = f"{text('a', 9)} café", text("b", 10)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        (
            "a.json",
            json.dumps({"examples": [{"text": A}, {"text": B}]}).encode(),
            {"records_field": "examples"},
        ),
        ("a.csv", f"text\n{A}\n{B}\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("a.tsv", f'text\tid\n"{A}\t1\n{B}"\t2\n'.encode(), {"no_quoting": True}),
        ("a.csv", f"{A},1\n{B},2\n".encode(), {"columns": "text,id"}),
        ("a.dat", f'{{"text": "{A}"}}\n{{"text": "{B}"}}\n'.encode(), {"format": "jsonl"}),
        ("a.txt", f"{A}\n{B}\n".encode(), {}),
        ("a.txt", f"1. {A}\n\n2. {B}\n".replace(" ", "\n", 5).encode(), {}),
        ("a.txt", f"{A}\n{B}\n".encode(), {"text_unit": "line"}),
    ],
    ids=["records", "cp1252", "stray quote", "no header", "format", "lines", "wrapped", "text unit"],
)
def test_benchmarks_are_read_as_inputs_are(found, tmp_path, name, data, options):
    (tmp_path / name).write_bytes(data)
    assert found([A, B, "other"], tmp_path / name, **options) == [0, 1]


def test_a_rerun_with_other_reading_options_follows_them(found, tmp_path):
    (quiz := tmp_path / "quiz.csv").write_text(f"{A},{B}\n")
    assert found([A, B], quiz, columns="text,other") == [0]
    assert found([A, B], quiz, columns="other,text") == [1]


@pytest.mark.parametrize(
    "bad", ["{broken", *('{"text": ' + "[" * n + '"a"' + "]" * n + "}" for n in (70, 500, 5000))], ids=len
)
def test_a_bad_item_fails_the_run_or_keeps_its_number(corpus_of, tmp_path, out, bad):
    (quiz := tmp_path / "quiz.jsonl").write_text(f'{{"text": "{A}"}}\n{bad}\n{{"text": "{B}"}}\n')
    corpus = corpus_of([B])
    with pytest.raises(RayprepError, match=r'quiz\.jsonl line 2: .*\n.*on_error="skip"'):
        decontaminate(corpus, out, quiz)
    [hits] = decontaminate(corpus, out, quiz, on_error="skip").summary["benchmarks"]
    assert (hits["num_items"], hits["num_items_unsearched"]) == (3, 1)
    assert lines_of(out / "all.contaminated.jsonl")[0]["items"] == [["quiz", 2]]


def test_a_field_under_another_name_is_refused(found, tmp_path):
    write_jsonl(tmp_path / "evals" / "gsm.jsonl", [{"question": A, "answer": "1", "id": "gsm 1"}])
    write_jsonl(tmp_path / "evals" / "math.jsonl", [{"problem": B, "answer": "2", "solution": "easy"}])
    write_jsonl(tmp_path / "evals" / "mmlu.jsonl", [{"question": "?", "choices": ["a"], "answer": "3"}])
    for fields in "question,answer", "answer,question":
        with pytest.raises(RayprepError, match=r'math\.jsonl: no field "question" \(found: problem'):
            found([A, B], tmp_path / "evals", fields=fields)
    assert found([A, B], tmp_path / "evals", fields="question,problem,choices,answer") == [0, 1]


def test_a_benchmark_may_have_splits_and_configs(found, tmp_path):
    for name, item in {"main/train": A, "main/test": B, "hard/dev": A}.items():
        write_jsonl(tmp_path / "evals" / f"{name}.jsonl", [item])
    assert found([A, B], tmp_path / "evals") == [0, 1]
    assert found([A, B], tmp_path / "evals" / "main") == [0, 1]


QUESTIONS = [
    "Which of Shakespeare's plays is set in the city of Verona?",
    "Tom has five apples.\nHe eats two of them.\n3 more are bought.\nHow many are left?",
    'def add(a, b):\n\t"""Return the sum\n\tof these two\n\tnumbers."""',
    "Quel écrivain français a rédigé ce célèbre roman à Guernesey ?",
    "下列哪一项是中国古代𠀀大发明之一并且对世界航海产生了影响",
    r"Show that $x \neq y$ if a < b and c > d \to \theta",
    '<div class="first row"><a href="/home" title="Go back home">Up</a></div>',
]
LAYOUTS = {
    "verbatim": str,
    "JSON": json.dumps,
    "JSON twice": lambda it: json.dumps(json.dumps(it)),
    "ascii": ascii,
    "escaped twice": lambda it: html.escape(html.escape(it)),
    "numeric entities": lambda it: it.encode("ascii", "xmlcharrefreplace").decode(),
    "no-break spaces": lambda it: it.replace(" ", "&nbsp;"),
    "in an attribute": lambda it: f'<img alt="{html.escape(it)}">',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_escapes_hide_no_leak(found, layout):
    assert found([*map(LAYOUTS[layout], QUESTIONS), "other"], QUESTIONS) == list(range(len(QUESTIONS)))


def test_tags_and_line_numbers_hide_no_leak(found):
    words, q, choices = prose(0, 12), "What is the capital of Australia?", ["Sydney", "Canberra", "Perth"]
    lines = [" ".join(words[start : start + 4]) for start in (0, 4, 8)]
    pages = [
        "<BR/>\n".join(lines),
        f"{text(1, 900)} {lines[0]} <b>{lines[1]}</b> {lines[2]} {text(2, 900)} <p>",
        "\n".join(f"{number:3} | {line}" for number, line in enumerate(lines, 9)),
        q
        + "".join(f'<label><input type="radio" name="q1" value="x" checked> {it}</label>' for it in choices),
        text(3, 9),
        f"{lines[0]} <p> {lines[2]}",
    ]
    items = [{"q": " ".join(words)}, {"q": q, "choices": choices}, {"q": text(3, 9).replace(" ", " <i>", 1)}]
    assert found(pages, items, fields="q,choices") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "nested",
    [
        {"stem": B, "choices": [{"text": "Mars", "label": "A"}, {"text": "Io", "label": "B"}]},
        [{"context": "Some words", "qas": [{"question": B, "id": "1"}, {"question": "Why?", "id": "2"}]}],
        [B, "And why is that?"],
    ],
    ids=["ARC", "SQuAD", "turns"],
)
def test_a_nested_question_stands_alone(found, nested):
    assert found([B, "other"], [{"question": nested}], fields="question") == [0]


@pytest.mark.parametrize(
    ("choices", "other"),
    [
        (
            "True, True/False, False/True, False/False, True",
            "[True, True, False, False, True, False, False, True]",
        ),
        ("Both A and B/Neither A nor B/All of the above/None of the above", "Why is the sky blue?\n- {}"),
        ("There is not enough information to answer the question/Yes/No/Maybe", "Is it red?\n- {}"),
        ("The United Kingdom of Great Britain and Northern Ireland", "France and {} signed it."),
        ("全国人民代表大会常务委员会关于维护互联网安全的决定", "他读了《{}》"),
    ],
    ids=["truth", "above", "long choice", "country", "law"],
)
def test_choices_and_names_need_their_question(found, choices, other):
    q, listed = "Which did he pick?", choices.replace("/", "\n- ")
    item = {"question": q, "answer": choices.split("/") if "/" in choices else choices}
    assert found([other.format(listed), f"{q} Answer: {listed}"], [item], fields="answer,question") == [1]


def test_an_answer_that_is_a_sentence_stands_alone(found):
    answer = "He sailed to Spain in the spring of that year."
    assert found([answer, "other"], [{"question": "Why?", "answer": answer}], fields="question,answer") == [0]


def test_a_stock_question_needs_its_choices(found):
    q, stock = "Which of the following statements is not true?", ["All of the above", "None of the above"]
    pages = [f"{q} A. {it} C. {stock[0]} D. {stock[1]}" for it in ("Iron floats B. Ice sinks", "2 B. 3")]
    item = {"question": q, "choices": ["2", "3", *stock]}
    assert found([q, f"{q} {' '.join(stock)}", *pages], [item], fields="question,choices") == [3]


def test_only_a_complete_field_escapes_the_count_of_boilerplate(found, tmp_path):
    licence, task, question = text(0, 60), text(1, 9), f"{text(2, 9)}?"
    pages = [licence] * 15 + [f"{licence} def add(a):", task] + [question] * 15
    assert found(pages, [f"{licence} def add(a):"]) == [15]
    (tmp_path / "quiz.txt").write_text(f"{textwrap.fill(licence, 70)}\n{task}\n{question}\n")
    assert found(pages, tmp_path / "quiz.txt") == list(range(16, 32))
    (tmp_path / "quiz.txt").write_text(textwrap.fill(licence, 70))
    assert found(pages, tmp_path / "quiz.txt") == list(range(16))


def test_a_passage_with_many_questions_is_no_template(found):
    passage, instruction = text("passage", 40), text("instruction", 20)
    items = [{"task": instruction, "context": passage, "question": text(n, 9)} for n in range(120)]
    assert found([passage, passage[:150], instruction], items, fields="task,context,question") == [0, 1]


def test_a_record_with_only_answers_is_refused_whatever_the_order_of_the_fields(found, tmp_path):
    gsm, other = {"question": A, "answer": "1"}, {"ctx": B, "answer": "2"}
    write_jsonl(tmp_path / "mixed.jsonl", [gsm, other])
    write_jsonl(tmp_path / "evals" / "gsm.jsonl", [gsm])
    write_jsonl(tmp_path / "evals" / "other.jsonl", [other])
    for fields in "question,answer", "answer,question":
        with pytest.raises(RayprepError, match=r'mixed\.jsonl line 2: no field "question"'):
            found([A, B], tmp_path / "mixed.jsonl", fields=fields)
        with pytest.raises(RayprepError, match=r'other\.jsonl: no field "question" \(found: ctx'):
            found([A, B], tmp_path / "evals", fields=fields)
    write_jsonl(tmp_path / "evals" / "other.jsonl", [other | {"question": "Why?"}])
    assert found([A, B], tmp_path / "evals", fields="ctx,question,answer") == [0, 1]


def test_an_item_that_is_nested_too_deeply_is_a_bad_record(found, tmp_path):
    pages = [text(0, 20), text(1, 20)]
    nested = [
        json.loads(f'{"[" * depth}"{it}"{"]" * depth}') for depth, it in zip((49, 48), pages, strict=True)
    ]
    items = write_jsonl(tmp_path / "quiz.jsonl", [{"text": it} for it in nested])
    with pytest.raises(RayprepError, match='field "text" is nested more than 48 deep'):
        found(pages, items)
    assert found(pages, items, on_error="skip") == [1]
