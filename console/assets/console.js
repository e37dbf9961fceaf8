// Keys, and pages that keep themselves current. Every page works without this.
"use strict";

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("find").focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("a.card, tbody tr")];
    const links = rows.map((row) => (row.matches("a") ? row : row.querySelector("a"))).filter(Boolean);
    const current = links.indexOf(document.activeElement);
    links[event.key === "j" ? current + 1 : Math.max(current - 1, 0)]?.focus();
  }
});

// Swaps in the page's new content. It keeps the focus where it was, and leaves a page alone while its text is being selected.
async function refresh() {
  const main = document.querySelector("main");
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
      const controls = () => [...main.querySelectorAll("a, button")];
      const name = (control) => control.getAttribute("href") ?? control.textContent;
      const focused = controls().filter((control) => control === document.activeElement).map(name)[0];
      main.replaceChildren(...fresh.childNodes);
      // A page that says why it failed asks for no refresh, but the failure may pass.
      if (answer.ok) main.dataset.refresh = fresh.dataset.refresh;
      main.classList.remove("stale");
      controls().find((control) => name(control) === focused)?.focus({ preventScroll: true });
    } catch {
      // "Nothing needs a person" must not stay on a wall after the console has gone.
      main.classList.add("stale");
    }
  }
  schedule();
}

function schedule() {
  const seconds = Number(document.querySelector("main").dataset.refresh);
  if (seconds > 0) setTimeout(refresh, seconds * 1000);
}

schedule();
