"""The HTML report, in a real browser."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from pi_bridge.batch import Label, Scoring, compare, load, load_runs, view, write_html
from pi_bridge.batch._reports import html
from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._store.status import Activity, Status, write_status
from pi_bridge.batch._view import watcher
from pi_bridge.cli._app import dispatch
from pi_bridge.testing import Call, Fault
from pi_bridge.types import Usage
from tests.batch.recorded import COMPLETE, SAMPLE_RUN, attempt, conversation, pause, scored, write_run
from tests.support import has_bubblewrap, needs, wait_until

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        sandboxed = os.geteuid() != 0 and has_bubblewrap()  # Chromium's sandbox needs namespaces too
        yield playwright.chromium.launch(
            executable_path=needs("chromium"), args=QUIET, chromium_sandbox=sandboxed
        )


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Open a report, saved or served. It must log no error and ask for nothing beyond its own address."""
    path, homes, trouble = tmp_path / "report.html", [], []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url.startswith(tuple(homes)) or trouble.append(request.url),
    }

    def open_report(*folders, at="", served=False):
        if not served:
            write_html(load_runs(folders), path)
        homes.append(stack.enter_context(view(folders)) if served else path.as_uri())
        tab.goto(homes[-1] + at)
        return tab

    with ExitStack() as stack:
        tab.set_viewport_size({"width": 1280, "height": 720})
        for event, listener in listeners.items():
            tab.on(event, listener)
        yield open_report
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
        tab.goto("about:blank")
    assert trouble == []


def focused(page):
    return page.evaluate("document.activeElement.id || document.activeElement.textContent")


def listed(page):
    return page.locator("#tasks td.id").all_text_contents()


def test_the_table_filters_and_sorts(show, tmp_path):
    tries = [
        attempt("t10", False, seconds=9.0, text="Gave up"),
        attempt("t2", seconds=100.0),
        attempt("t1", False, seconds=20.0, stop_reason="turn_limit"),
        attempt("t3", scored=False, error="429 Too Many Requests"),
    ]
    page = show(write_run(tmp_path / "run", tries))
    assert listed(page) == ["t1", "t2", "t3", "t10"]
    page.get_by_role("button", name="Time").click()
    assert listed(page) == ["t2", "t1", "t10", "t3"]
    page.get_by_role("button", name="Time").click()
    page.select_option("#outcome", "failed")
    assert listed(page) == ["t10", "t1"]
    page.fill("#search", "GAVE t1")
    assert listed(page) == ["t10"]
    page.select_option("#outcome", "")
    page.fill("#search", "429")
    assert listed(page) == ["t3"]
    expect(page.locator("#count")).to_have_text("1 of 4")


def test_a_row_opens_its_transcript_diff_and_check(show):
    page = show(SAMPLE_RUN)
    expect(page.locator(".rate")).to_contain_text("50.0%")
    page.get_by_role("button", name="Demo/add").last.click()
    expect(page.locator("#pieces h3")).to_have_text(["User", "Thinking", "write", "write result", "Agent"])
    page.get_by_role("tab", name="Diff").click()
    expect(page.locator("#pieces .added")).to_have_text(["+echo 3"])
    page.get_by_role("tab", name="Check").click()
    expect(page.locator("#pieces")).to_contain_text("Exit status 0")
    page.keyboard.press("j")
    expect(page.locator("#sample-title")).to_have_text("Demo/sub")
    expect(page.locator("#pieces")).to_contain_text("Exit status 1")
    page.keyboard.press("Escape")
    expect(page.locator("#sample")).to_be_hidden()


def test_hostile_text_stays_text(show, tmp_path):
    text = "\"'><!--<script></script></title><img src=x onerror=console.log(1)>{{ 7*7 }}&amp;"
    fields = dict.fromkeys(["text", "stop_reason", "diff", "check_output"], text)
    tries = [attempt(text, messages=conversation(text), metadata={text: text}, **fields)]
    folder = tmp_path / "<img src=x>"
    page = show(write_run(folder, tries, model=text, settings={text: text}, versions={text: text}))
    assert listed(page) == [text]
    assert page.locator(".score h2").text_content() == text
    page.locator("#tasks td.id").click()
    for tab, count in {"Transcript": 5, "Diff": 1, "Check": 1, "Metadata": 2}.items():
        page.get_by_role("tab", name=tab).click()
        assert page.locator("#pieces").text_content().count(text) == count
        assert page.locator("img").count() == 0


def test_a_comparison_narrows_to_the_tasks_that_differ(show, tmp_path):
    a = write_run(tmp_path / "a", [attempt("same"), attempt("lost", text="won it")])
    b = write_run(tmp_path / "b", [attempt("same"), attempt("lost", False, text="lost it")])
    page = show(a, b)
    page.get_by_label("The runs differ on 1 of 2 shared tasks").check()
    assert listed(page) == ["lost"]
    expect(page.locator("#tasks td.outcome")).to_have_text(["passed", "failed"])
    expect(page.locator("#tasks :is(td.better, td.difference)")).to_have_text(["a", "-1"])
    expect(page.locator(".comparison")).to_contain_text("-50.0 points of pass rate")

    page.locator("#tasks td.id").click()
    expect(page.locator("#pieces section")).to_have_text([re.compile("won it"), re.compile("lost it")])
    left, right = (pane.bounding_box() for pane in page.locator("#pieces section").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    page.keyboard.press("Escape")
    page.select_option("#list", "samples")
    page.fill("#search", "b lost")
    expect(page.locator("#tasks td.run")).to_have_text(["b"])


def test_long_texts_lose_their_middle_and_say_where_the_rest_is(show, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MAX_DETAIL_CHARACTERS", 10_000)
    tries = [attempt("a", messages=conversation("short"), check_output=f"start{'x' * 10**6}end")]
    page = show(write_run(tmp_path / "run", tries))
    assert (tmp_path / "report.html").stat().st_size < 120_000
    page.locator("#tasks td.id").click()
    page.get_by_role("tab", name="Check").click()
    text = page.locator("#pieces pre").text_content()
    assert (text[:5], text[-3:]) == ("start", "end")
    assert f"left out; see {load(tmp_path / 'run').results[0].folder}" in text


def test_every_one_of_5000_tasks_is_in_reach(show, tmp_path):
    folder = write_run(tmp_path / "run", [attempt("t4999", messages=conversation("the last one"))])
    with (folder / "results.jsonl").open("ab") as results:
        results.writelines(to_json(attempt(f"t{n}", n % 2 == 0).record) + b"\n" for n in range(4999))
    page = show(folder)
    assert len(listed(page)) == 200
    page.get_by_role("button", name="Show more").click()
    assert listed(page) == [f"t{n}" for n in range(400)]
    page.fill("#search", "t4999")
    page.locator("#tasks td.id").click()
    expect(page.locator("#pieces")).to_contain_text("the last one")


def test_small_costs_colour_codes_and_the_legend(show, tmp_path):
    red = conversation("\x1b[31mred\x1b[0m")
    tries = [attempt("a", usage=Usage(1, 1, cost=0.00001), messages=red), attempt("b", False)]
    page = show(write_run(tmp_path / "run", tries))
    page.set_viewport_size({"width": 1200, "height": 800})
    assert page.locator(".legend").first.evaluate("legend => legend.offsetHeight") < 24
    page.locator("td", has_text="<$0.0001").click()
    expect(page.get_by_text("command: red", exact=True)).to_be_visible()


def test_the_address_holds_the_whole_state(show, tmp_path):
    tries = [attempt(f"t{n}", n > 2, text="done", seconds=n, metadata={"level": n % 2}) for n in range(6)]
    page = show(write_run(tmp_path / "run", tries))
    page.select_option("#outcome", "failed")
    page.fill("#search", "done")
    page.get_by_role("button", name="Time").click()
    page.select_option("#spread", "turns")
    page.locator("#breakdown").get_by_role("button", name="0").click()
    page.get_by_role("button", name="t0").click()
    page.get_by_role("tab", name="Metadata").click()

    def is_as_it_was():
        expect(page.locator("#pieces h3")).to_have_text(["level"])
        expect(page.locator("#sample-title")).to_have_text("t0")
        controls = [page.input_value(name) for name in ("#outcome", "#search", "#spread")]
        assert (listed(page), controls) == (["t2", "t0"], ["failed", "done", "turns"])

    page.reload()
    is_as_it_was()
    for _ in range(6):
        page.go_back()
    expect(page.locator("#sample")).to_be_hidden()
    assert (len(listed(page)), page.input_value("#outcome"), page.input_value("#search")) == (6, "", "")
    for _ in range(6):
        page.go_forward()
    is_as_it_was()


@pytest.mark.parametrize("served", [False, True])
def test_the_search_finds_metadata_names_transcripts_and_whole_ids(show, tmp_path, served):
    tries = [attempt(f"HumanEval/{n}", n % 2 == 0, stored=COMPLETE) for n in (2, *range(20, 30))]
    tries += [
        attempt("meta", metadata={"source": {"library": "Pandas"}, "notes": "x " * 500 + "deep"}),
        attempt("late", False, text="word " * 500 + "Zanzibar"),
        attempt("said", messages=conversation('a "quoted" Émigré')),
    ]
    page = show(write_run(tmp_path / "nightly", tries), served=served)
    for query, found in {
        "pandas": ["meta"],
        "deep": ["meta"],
        "zanzibar": ["late"],
        "ÉMIGRÉ said": ["said"],
        '"word zanzibar"': ["late"],
        "HumanEval/2": ["HumanEval/2"],
        "brief": [],
    }.items():
        page.fill("#search", query)
        expect(page.locator("#searching")).to_be_empty()
        assert listed(page) == found
    page.fill("#search", "nightly humaneval")
    expect(page.locator("#count")).to_have_text("11 of 14")
    expect(page.locator("#filtered")).to_have_text("Pass rate 54.5% (28.0% to 78.7%)")


def test_filtered_scores_are_those_that_python_computes(show, tmp_path):
    rng = random.Random(1)
    values = {
        name: {(n, k): rng.choice([0, 0.3, 1]) for n in range(12) for k in range(1 + n % 3)} for name in "ab"
    }

    def write(folder, name, tasks):
        tries = [
            scored(f"t{n}", value, sample=k, metadata={"tags": ["all", "low" if n < 7 else "high"]})
            for (n, k), value in values[name].items()
            if n < tasks
        ]
        return write_run(tmp_path / folder / name, tries)

    low = [load(write("low", name, 7)) for name in "ab"]
    page = show(*(write("all", name, 12) for name in "ab"), at="#where.tags=low")

    def numbers():
        return [float(text) for text in re.findall(r"-?[\d.]+", page.locator("#filtered").text_content())]

    gain = compare(*low)
    rates = [100 * value for run in low for value in (run.summary.pass_rate, *run.summary.interval)]
    assert numbers()[:6] == pytest.approx(rates, abs=0.05)
    page.select_option("#score", "score")
    means = [
        value
        for run in low
        for each in [run.summary.scores["score"]]
        for value in (each.mean, *each.interval)
    ]
    assert numbers() == pytest.approx([*means, gain.difference, *gain.interval], rel=1e-3)
    expect(page.locator("#breakdown tbody th")).to_have_text(["all", "low"])
    expect(page.locator("#cost text")).to_contain_text(["$0", "Cost per sample", "Mean score"])


def test_a_sample_shows_its_turns_its_judge_and_its_history(show, tmp_path):
    first = Scoring(
        passed=False, scores={"judge": 0}, reasons={"judge": "Too vague."}, check_output="1 failed"
    )
    later = {"attempts": 2, "earlier_attempts": [first], "interruptions": ["2026-01-02T03:04:05+00:00"]}
    judged = {"scores": {"judge": 1}, "reasons": {"judge": "It names the cause."}}
    tries = [
        attempt("a", scored=False, error="503 Service Unavailable", messages=conversation("lost work")),
        attempt("a", messages=conversation("hi"), stored=COMPLETE, check_output="ok", **later, **judged),
        attempt("b", scored=False, error="401 Unauthorized"),
    ]
    pause(write_run(tmp_path / "run", tries), "c", conversation("so far"))
    page = show(tmp_path / "run", at="#open=a")
    turns = [
        "Turn 11,200 in, 80 out · $0.0020 · 1.5 s",
        "Turn 2100 in, 20 out, 1,200 cache read · $0.0010 · 0.50 s",
    ]
    expect(page.locator(".turn")).to_have_text(turns)
    expect(page.locator("#sample-facts")).to_contain_text("Earlier errors 1")
    for name, texts in {
        "Prompt": ["Be brief.", "Runs a command."],
        "History": [
            "503 Service Unavailable",
            "$0.2500",
            "lost work",
            "2026-01-02",
            "Too vague.",
            "1 failed",
        ],
        "Check": ["judge: 1", "It names the cause."],
    }.items():
        page.get_by_role("tab", name=name).click()
        shown = page.locator("#pieces").text_content()
        assert [text for text in texts if text not in shown] == []
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#pieces")).to_contain_text("401 Unauthorized")
    page.get_by_role("button", name="Next").click()
    page.get_by_role("tab", name="Transcript").click()
    expect(page.locator("#sample .badge")).to_have_text("paused")
    expect(page.locator("#pieces")).to_contain_text("so far")


def test_the_keyboard_steps_through_failures(show, tmp_path):
    tries = [attempt(f"t{n}", n % 2 == 0, text="done") for n in range(66)]
    page = show(write_run(tmp_path / "run", tries), at="#outcome=failed")
    page.get_by_role("button", name="t1", exact=True).focus()
    page.keyboard.press("Enter")
    behind = page.evaluate("scrollY")
    for key in ("ArrowLeft", "ArrowRight", "ArrowRight", "End", "PageDown", "Shift+Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#position")).to_have_text("3 of 33")
    assert focused(page) == page.locator("[aria-selected=true]").get_attribute("id") == "tab-Diff"
    for key in ("Shift+Tab", "Shift+Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    page.mouse.move(50, 300)
    page.mouse.wheel(0, 500)
    expect(page.locator("#position")).to_have_text("5 of 33")
    assert (focused(page), page.evaluate("scrollY")) == ("next", behind)
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="t9")).to_be_focused()
    assert "open=" not in page.url


def test_a_double_click_opens_and_long_output_is_folded(show, tmp_path):
    page = show(write_run(tmp_path / "run", [attempt("a", messages=conversation("line\n" * 300))]))
    page.locator("#tasks td.id").dblclick()
    output = page.locator("article.error")
    output.hover()
    top = page.locator("#pieces").evaluate("panel => panel.scrollTop")
    page.mouse.wheel(0, 100)
    expect(page.locator("#pieces")).not_to_have_js_property("scrollTop", top)
    assert output.bounding_box()["height"] < 300
    output.get_by_role("button", name="Show all 301 lines").click()
    assert output.bounding_box()["height"] > 5000


@pytest.mark.parametrize("runs", [1, 2])
def test_a_phone_shows_whole_numbers_and_the_outcome(show, tmp_path, runs):
    name = "django__django-" + "0123456789" * 8
    tries = [attempt(name, False, usage=Usage(123_456_789, 1, cost=1234.5), messages=conversation(name))]
    page = show(*(write_run(tmp_path / f"a-long-name-for-run-{n}", tries) for n in range(runs)))
    page.set_viewport_size({"width": 360, "height": 740})
    for badge in page.locator("#tasks .badge").all():
        assert badge.bounding_box()["x"] + badge.bounding_box()["width"] <= 360
    broken = """() => {
        const found = [];
        const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
        while (walker.nextNode())
            for (const number of walker.currentNode.data.matchAll(/\\d+[.,][\\d.,]+%?/g)) {
                const range = new Range();
                range.setStart(walker.currentNode, number.index);
                range.setEnd(walker.currentNode, number.index + number[0].length);
                if (range.getClientRects().length > 1) found.push(number[0]);
            }
        return found;
    }"""
    assert page.evaluate(broken) == []
    page.locator("#tasks td.id").click()
    for part in ("html", "#sample", "#pieces"):
        assert page.locator(part).evaluate("node => node.scrollWidth") <= 360


def test_damage_colour_codes_and_escaped_names_stay_readable(show, tmp_path):
    old, new = (rf'"{side}/caf\303\251.txt"' for side in "ab")
    diff = f"diff --git {old} {new}\n--- {old}\n+++ {new}\n@@ -1 +1 @@\n+printf '\\303'\n"
    folder = write_run(tmp_path / "run", [attempt("a", text="\x1b[32mgreen\x1b[0m", diff=diff), attempt("b")])
    (folder / load(folder).results[1].folder / "transcript.json").write_text("[{")
    page = show(folder, at="#open=a&tab=Diff")
    expect(page.locator("#tasks td.answer").first).to_have_text("green")
    shown = page.locator("#pieces").text_content()
    assert (shown.count("café.txt"), shown.count(r"\303")) == (4, 1)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#pieces")).to_contain_text("transcript.json is damaged")


def test_a_large_view_shows_no_score_until_it_has_every_row(show, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "FIRST_ROWS", 2)
    monkeypatch.setattr(watcher, "ROWS_AT_ONCE", 3)
    folder = write_run(tmp_path / "run", [attempt(f"t{n}", n < 2, text=f"answer {n}") for n in range(8)])
    held, page = [], show(folder)
    page.route("**/updates?*", lambda route: held.append(route), times=1)
    show(folder, at="#open=t7", served=True)
    expect(page.locator("#pieces")).to_contain_text("answer 7")
    assert (listed(page), page.locator("#filtered").text_content()) == (["t0", "t1"], "")
    wait_until(lambda: page.title() and held)
    held[0].continue_()
    expect(page.locator("#filtered")).to_contain_text("Pass rate 25.0%")
    expect(page.locator("#position")).to_have_text("8 of 8")


def test_the_view_follows_a_run_in_another_process(show, scripted, tmp_path):
    gates = [tmp_path / name for name in ("first", "second", "third")]
    waits = [
        Call("bash", {"command": f"until [ -e {gate} ]; do sleep 0.1; done; echo $((6 * 7))"})
        for gate in gates
    ]

    def script(request):
        if request.turn < 2:
            return waits[request.turn]
        return "Done." if gates[2].exists() else Fault(429, "Slow down.", retry_after=1)

    server, out = scripted(script), tmp_path / "out"
    (tmp_path / "tasks.jsonl").write_text('{"id": "slow", "prompt": "Wait.", "expect": "Done"}\n')
    command = [
        sys.executable,
        "-m",
        "pi_bridge",
        "run",
        tmp_path / "tasks.jsonl",
        "--out",
        out,
        "--workers",
        "1",
    ]
    command += ["--base-url", server.provider.base_url, "--model", "scripted", "--retries", "100"]
    command += ["--sandbox", "host"]  # the agent waits for files of this test
    with subprocess.Popen(
        [*command, "--price", "100000,0", "--budget", "10"], stderr=subprocess.DEVNULL
    ) as run:
        try:
            wait_until(lambda: server.requests, timeout=60)
            page = show(out, served=True)
            live, pieces = page.locator("#live"), page.locator("#pieces")
            expect(live).to_contain_text(
                re.compile(r"0 of 1 done\$1.00 of the \$10.00 budget.*bash: until.*first.* s")
            )
            expect(page.locator("#tasks .badge")).to_have_text("running")
            live.get_by_role("button", name="slow").press("Enter")
            expect(pieces).to_contain_text(str(gates[0]))
            expect(page.locator("#sample .badge")).to_have_text("running")
            gates[0].touch()
            expect(pieces).to_contain_text(re.compile(r"result42.*Turn 2.*second", re.S))
            gates[1].touch()
            expect(live).to_contain_text("Waiting: HTTP 429")
            gates[2].touch()
            expect(page.locator("#sample .badge")).to_have_text("passed")
            expect(pieces).to_contain_text("Done.")
            expect(live).to_have_text("finished outEvery sample has a result.")
            expect(page.locator(".rate")).to_contain_text("100.0%")
            assert (listed(page), run.wait()) == (["slow"], 0)
        finally:
            run.terminate()


def test_a_card_says_why_a_run_stopped_in_the_terminals_words(show, scripted, tmp_path, capsys):
    server = scripted(lambda request: Fault(401, "Wrong key.") if request.prompt == "key" else "Done.")
    for name in ("key", "budget"):
        (tasks := tmp_path / f"{name}.jsonl").write_text(f'{{"prompt": "{name}", "expect": "Done"}}\n')
        flags = ["--base-url", server.provider.base_url, "--model", "scripted", "--price", "100000,0"]
        flags += ["--samples", "3", "--concurrency", "1", "--budget", "1", "--out", str(tmp_path / name)]
        assert dispatch(["run", str(tasks), *flags]) == 1
        said = capsys.readouterr().err.rpartition("pi-bridge: ")[2].strip()
        assert {"key": "rejected the credentials", "budget": "Raise --budget"}[name] in said
        expect(show(tmp_path / name, served=True).locator("#live")).to_have_text(f"stopped {name}{said}")


def test_the_live_list_names_each_command_and_notices_a_suspension_and_a_kill(show, scripted, tmp_path):
    calls = [Call("bash", {"command": command}) for command in ("sleep 400", "echo quick")]
    server, out = scripted(lambda request: calls if request.prompt == "agent" else "Done."), tmp_path / "out"
    rows = [{"id": name, "prompt": name, name: "sleep 300"} for name in ("agent", "check", "setup")]
    (tmp_path / "tasks.json").write_text(json.dumps(rows))
    command = [sys.executable, "-m", "pi_bridge", "run", tmp_path / "tasks.json", "--out", out]
    command += ["--base-url", server.provider.base_url, "--model", "scripted"]
    with subprocess.Popen([*command, "--workers", "1", "--sessions-per-worker", "3"]) as run:
        try:
            wait_until(lambda: len(server.requests) == 2, timeout=60)
            page = show(out, served=True)
            steps = ["bash: sleep 400", "check: sleep 300", "set-up: sleep 300"]
            expect(page.locator("#live td.step")).to_have_text(steps)
            run.send_signal(signal.SIGSTOP)
            expect(page.locator("#live")).to_contain_text("suspended")
        finally:
            run.kill()
        expect(page.locator("#live")).to_contain_text(re.compile("stopped out.*killed.*to resume", re.S))


def test_a_row_stays_listed_while_it_changes_under_a_search(show, tmp_path):
    tries = [attempt("other"), attempt("t", scored=False, messages=conversation("needle"))]
    folder = write_run(tmp_path / "run", tries)
    page = show(folder, served=True, at="#q=needle")
    expect(page.locator("#tasks td.id")).to_have_text(["t"])
    page.evaluate("window.row = document.querySelector('#tasks tbody tr')")
    write_run(folder, [attempt("t", messages=conversation("needle"))])
    expect(page.locator("#tasks .badge")).to_have_text("passed")
    expect(page.locator("#searching")).to_be_empty()
    assert page.evaluate("row.isConnected")


def test_two_runs_open_and_count_the_samples_that_match(show, tmp_path):
    a = write_run(tmp_path / "a", [attempt(id, sample=n) for id in ("t", "u") for n in range(3)])
    tries = [
        attempt("t"),
        attempt("t", False, sample=1, stop_reason="turn_limit"),
        attempt("t", sample=2, text="Zanzibar"),
        attempt("u", judge_usage=Usage(1, 1, cost=1.0)),
        attempt("u", sample=1, scored=False, error="503", rollout="u"),
    ]
    pause(b := write_run(tmp_path / "b", tries, planned=6, operation={"samples": 3}), "u", sample=1)
    page = show(a, b)
    expect(page.locator(".bounds")).to_contain_text(["50.0% to 83.3%", "-50.0 to -16.7 points"])
    expect(page.locator("#filtered")).to_contain_text("bounds 50.0% to 83.3%")
    expect(page.locator("#filtered")).to_contain_text("-16.7 (-100.0 to +100.0)")
    expect(page.locator("#tasks td.spent1")).to_have_text(["$0.7500", "$1.50"])
    expect(page.locator(".score").last).to_contain_text("$2.25")

    for address, sample in {"outcome=failed": "1", "q=zanzibar": "2", "differing=1": "1"}.items():
        page.evaluate("address => location.hash = address", address)
        expect(page.locator("#tasks td.id")).to_have_text(["t"])
        page.locator("#tasks td.id").click()
        expect(page.locator("#which")).to_have_value(sample)
    outcomes = ["Sample 0: passed, passed", "Sample 1: passed, failed", "Sample 2: passed, passed"]
    expect(page.locator("#which option")).to_have_text(outcomes)

    page.evaluate("location.hash = 'by=stop_reason'")
    expect(page.locator("#breakdown tr", has_text="error").locator(".minor")).to_have_text("0")
    page.locator("#breakdown").get_by_role("button", name="turn_limit").click()
    expect(page.locator("#filtered")).to_have_text("b 0.0% (0.0% to 79.3%)")
    page.evaluate("location.hash = 'outcome=error'")
    expect(page.locator("#tasks td.result1 .badge")).to_have_text(["1/1", "paused", "error"])


@pytest.mark.parametrize("served", [False, True])
def test_a_hit_is_unfolded_and_marked_and_a_check_shows_its_end(show, tmp_path, served):
    long = "line\n" * 300
    judged = {"details": {"rubric": "Names the cause."}, "scores": {"judge": 1}, "reasons": {"judge": "Yes."}}
    tries = [
        attempt("a", messages=conversation(f"{long}Needle(1)"), check_output=f"{long}3 failed\n", **judged),
        attempt("b", check_output="gone"),
    ]
    folder = write_run(tmp_path / "run", tries)
    shutil.rmtree(folder / load(folder).results[1].folder)
    page = show(folder, served=served, at="#open=b")
    expect(page.locator("#pieces")).to_contain_text("is missing")
    for query, mark in {"needle(1)": "Needle(1)", "bash": "bash", "3+failed": "3"}.items():
        page.evaluate("query => location.hash = `q=${query}`", query)
        expect(page.locator("#tasks td.id")).to_have_text(["a"])
        page.locator("#tasks td.id").click()
        expect(page.locator("mark").first).to_have_text(mark)
        expect(page.locator("mark").first).to_be_in_viewport()
    page.evaluate("location.hash = 'open=a&tab=Check'")
    expect(page.locator("#pieces .note")).to_have_text(["judge: 1Yes.", "RubricNames the cause."])
    expect(page.locator("#pieces .folded")).to_have_text(re.compile("3 failed$"))


@pytest.mark.parametrize("served", [False, True])
def test_flags_and_labels_show_and_filter(show, tmp_path, served):
    def label(value):
        return Label(value=value, model="big", question="?", reason="It read <b>the answer.", turn=2)

    tries = [
        attempt("hook", tampering={"conftest.py": "added conftest.py"}, labels={"why": label("tests")}),
        attempt("copied", labels={"earned": label("no"), "why": label("leak")}),
        attempt("honest", labels={"earned": label("yes")}),
        attempt(
            "failed", False, tampering={"conftest.py": "added conftest.py"}, labels={"why": label("tests")}
        ),
    ]
    page = show(write_run(tmp_path / "run", tries), served=served)
    expect(page.locator(".rate, .unflagged")).to_contain_text(["75.0%", "25.0% (2 flagged)"])
    page.select_option("#by", label="why (model-labelled)")
    page.locator("#breakdown").get_by_role("button", name="tests").click()
    assert listed(page) == ["failed", "hook"]
    page.locator("#conditions button").click()
    page.select_option("#outcome", "flagged")
    assert listed(page) == ["copied", "hook"]
    page.locator("#tasks td.id").first.click()
    page.get_by_role("tab", name="Check").click()
    expect(page.locator("#pieces .error")).to_have_text(
        "earned: noLabelled by big, citing turn 2: It read <b>the answer."
    )


def test_a_tie_is_rounded_as_in_the_terminal(show, tmp_path):
    page = show(write_run(tmp_path / "run", [attempt(f"t{n}", n == 0) for n in range(16)]))
    expect(page.locator(".rate, #filtered")).to_contain_text(["6.2%", "6.2%"])


def test_rewards_without_a_verdict_lead_and_stay_on_their_scale(show, tmp_path):
    tries = [attempt(f"t{n}", None, scores={"speed": n / 2, "style": 1}) for n in range(2)]
    page = show(write_run(tmp_path / "run", tries))
    expect(page.locator(".rate")).to_have_text(["0.25 mean speed", "1 mean style"])
    expect(page.locator("#breakdown .ticks span")).to_have_text(["0", "0.5", "1"])


def test_the_live_list_holds_still_and_tells_of_a_stop(show, tmp_path):
    folder = write_run(tmp_path / "run", [attempt("t0"), attempt("t0", sample=1)], planned=16)
    wait = 'waiting: HTTP 429: {"error": {"message": "' + "Slow down. " * 30 + '"}}'

    def at_work(ages):
        agents = [Activity(id=f"t{n}", sample=0, step=wait, step_seconds=age) for n, age in ages.items()]
        write_status(folder, Status(updated_at=2e9, total=16, running=agents))

    at_work({n: 100 - n for n in range(1, 15)})
    page = show(folder, served=True)
    page.set_viewport_size({"width": 360, "height": 740})
    agents = page.locator("#live td.id")
    expect(agents).to_have_count(12)
    expect(page.locator("#figures tr", has_text="Running")).to_contain_text("14")
    expect(page.locator("#tasks td.sample").last).to_be_visible()
    assert page.locator("#live td.step").first.bounding_box()["height"] < 40
    before = agents.all_text_contents()
    at_work({n: n for n in range(1, 15) if n != 3})
    expect(agents).to_have_text(["t14" if name == "t3" else name for name in before])

    agents.first.click()
    expect(page.locator("#sample-facts")).to_contain_text(re.compile("Now waiting.*For 1.0 s"))
    at_work({1: 42})
    expect(page.locator("#sample-facts")).to_contain_text("For 42.0 s")
    page.keyboard.press("Escape")
    expect(page.locator("#sample")).to_be_hidden()
    assert page.evaluate("scrollY") == 0
    agents.first.click()
    expect(page.locator("#sample .badge")).to_have_text("running")
    write_status(folder, Status(stopped="interrupted"))
    expect(page.locator("#sample .badge")).to_have_text("stopped")
    expect(page.locator("#live")).to_contain_text(re.compile("stopped run.*Interrupted.*to resume", re.S))


def test_a_view_that_is_suspended_or_gone_leaves_a_notice_in_sight(browser):
    command = [sys.executable, "-m", "pi_bridge", "view", SAMPLE_RUN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, browser.new_page() as page:
        try:
            # So that the test need not wait as long as the page does.
            page.add_init_script("const t = AbortSignal.timeout; AbortSignal.timeout = () => t(1500)")
            page.goto(server.stdout.readline())
            page.mouse.wheel(0, 5000)
            server.send_signal(signal.SIGSTOP)
            expect(page.locator("#notice")).to_contain_text("suspended")
            expect(page.locator("#notice")).to_be_in_viewport()
            server.send_signal(signal.SIGCONT)
            expect(page.locator("#notice")).to_be_hidden()
        finally:
            server.kill()
        expect(page.locator("#notice")).to_contain_text("open the new address")
