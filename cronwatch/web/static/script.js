// Progressive enhancement: formats times in the viewer's time zone and refreshes the page.
"use strict";

const REFRESH_INTERVAL_MS = 10000;
const DAY_MS = 86400000;
const timeOptions = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", second: "2-digit", ...timeOptions });
const timeFormat = new Intl.DateTimeFormat(undefined, timeOptions);

function localizeTimes() {
  document.getElementById("zone").textContent = `Times in ${dateTimeFormat.resolvedOptions().timeZone}`;
  for (const time of document.querySelectorAll("time")) {
    time[time.classList.contains("relative") ? "title" : "textContent"] = dateTimeFormat.format(new Date(time.dateTime));
  }
  for (const axis of document.querySelectorAll(".axis")) {
    const labels = [0, 1, 2, 3].map((quarter) => timeFormat.format(Date.parse(axis.dataset.start) + (quarter * DAY_MS) / 4));
    axis.replaceChildren(...[...labels, "now"].map((text) => Object.assign(document.createElement("span"), { textContent: text })));
  }
}

// A refresh must not discard form input or a text selection.
function hasUserInput(main) {
  const isTyping = main.contains(document.activeElement) && document.activeElement.matches("input, select");
  return isTyping || !getSelection().isCollapsed;
}

function replaceMain(main, newMain) {
  const focusableSelector = "a, button, summary, pre";
  const focusedIndex = [...main.querySelectorAll(focusableSelector)].indexOf(document.activeElement);
  for (const details of newMain.querySelectorAll("details")) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  const scrollOffsets = [...main.querySelectorAll("details[open] pre")].map((pre) => pre.scrollTop);
  main.replaceWith(newMain);
  newMain.querySelectorAll("details[open] pre").forEach((pre, index) => (pre.scrollTop = scrollOffsets[index] ?? 0));
  newMain.querySelectorAll(focusableSelector)[focusedIndex]?.focus({ preventScroll: true });
  localizeTimes();
}

async function refreshPage() {
  const main = document.querySelector("main[data-refresh]");
  if (!main || document.hidden) return;
  let page = null;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_INTERVAL_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // Handled below, like any response without a refreshable <main>.
  }
  const newMain = page?.querySelector("main[data-refresh]");
  document.getElementById("offline").hidden = Boolean(newMain);
  document.body.classList.toggle("stale", !newMain);
  if (newMain && main.isConnected && (!hasUserInput(main) || newMain.className !== main.className)) {
    document.title = page.title;
    replaceMain(main, newMain);
  }
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("visibilitychange", refreshPage);
setInterval(refreshPage, REFRESH_INTERVAL_MS);
localizeTimes();
