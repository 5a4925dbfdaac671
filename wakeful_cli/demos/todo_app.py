"""The app of `wakeful demo --long`: its features, the commands that build each, and how each is checked."""

import shlex
from dataclasses import dataclass, field

from wakeful.jsontext import Json

URL = "http://127.0.0.1:8000"

SKELETON = {
    ".gitignore": "server.log\n",
    "claude-progress.txt": "A to-do list in one page, without a build step. Each feature adds to app.js.\n",
    "index.html": """<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><title>To do</title>
<main></main><script src="app.js"></script>
""",
    "app.js": """const main = document.querySelector("main"), onDraw = [], onRow = [], rules = [];
let tasks = [];
const make = (parent, tag, fields) => parent.appendChild(Object.assign(document.createElement(tag), fields));
const draw = () => onDraw.forEach(step => step());
addEventListener("load", draw);
""",
    "init.sh": f"""set -e
test -s index.html
curl -fs {URL} >/dev/null || python3 -m http.server -b 127.0.0.1 8000 >server.log 2>&1 &
for _ in $(seq 200); do curl -fs {URL} >/dev/null && exit; sleep 0.05; done
exit 1
""",
}

HEADING = "<h1>To do</h1>"
_ADD = {"action": "type", "selector": "#new", "value": "Milk", "submit": True}


@dataclass
class Feature:
    description: str
    build: str
    verify: str | None = None
    actions: list[Json] = field(default_factory=list)  # in the browser, once the page is open
    expected: str = ""  # on the page after them


def _adding(code: str) -> str:
    return f"echo {shlex.quote(code)} >> app.js"


FEATURES = [
    Feature(
        "The page has a heading", f"sed -i 's|<main>|<main>{HEADING}|' index.html", f"curl -fs {URL} | grep '{HEADING}'"
    ),
    Feature(
        "A task can be added",
        _adding("""const field = make(main, "input", {id: "new", placeholder: "New task"}), list = make(main, "ul");
field.onkeydown = event => {
  if (event.key != "Enter" || !rules.every(rule => rule(field.value))) return;
  tasks.push({title: field.value}), field.value = "", draw();
};
onDraw.push(() => {
  list.replaceChildren();
  for (const task of tasks) {
    const row = make(list, "li", {textContent: `Task: ${task.title}`});
    onRow.forEach(step => step(row, task));
  }
});"""),
        actions=[_ADD],
        expected="Task: Milk",
    ),
    Feature(
        "Open tasks are counted",
        _adding("""const count = make(main, "p");
onDraw.push(() => count.textContent = `${tasks.filter(task => !task.done).length} left of ${tasks.length}`);"""),
        actions=[_ADD],
        expected="1 left of 1",
    ),
    Feature(
        "A task can be ticked off",
        _adding("""onRow.push((row, task) =>
  make(row, "input", {type: "checkbox", checked: task.done, onclick() { task.done = !task.done; draw(); }}));"""),
        actions=[_ADD, {"action": "click", "selector": "li input"}],
        expected="0 left of 1",
    ),
    Feature(
        "A task can be deleted",
        _adding("""onRow.push((row, task) =>
  make(row, "button", {textContent: "Delete", onclick() { tasks = tasks.filter(each => each != task); draw(); }}));"""),
        actions=[_ADD, _ADD, {"action": "click", "selector": "li:first-child button"}],
        expected="1 left of 1",
    ),
    Feature(
        "Tasks outlast a reload",
        _adding("""tasks = JSON.parse(localStorage.tasks || "[]");
onDraw.push(() => localStorage.tasks = JSON.stringify(tasks));"""),
        actions=[_ADD, {"action": "open", "url": URL}],
        expected="Task: Milk",
    ),
    Feature(
        "Clearing the list asks first",
        _adding(
            """make(main, "button", {textContent: "Clear", onclick() { if (confirm("Sure?")) tasks = [], draw(); }});"""
        ),
        actions=[_ADD, {"action": "click", "text": "Clear"}, {"action": "dialog", "accept": True}],
        expected="0 left of 0",
    ),
    Feature(
        "A blank task is refused",
        _adding("rules.push(title => title.trim());"),
        actions=[_ADD, _ADD | {"value": " "}],
        expected="1 left of 1",
    ),
    Feature(
        "The page has a style sheet",
        "echo 'main { font: 1rem sans-serif }' > style.css; echo '<link rel=stylesheet href=style.css>' >> index.html",
        f"curl -fsS {URL}/style.css",
    ),
    Feature("There is a help page", "echo '<p>Type a task and press Enter.' > help.html", f"curl -fsS {URL}/help.html"),
]
