// The URL fragment holds the state: user, session, like, and the repeated history, basket and where.
const getElement = id => document.getElementById(id);
const getState = () => new URLSearchParams(location.hash.slice(1));
const getTitle = row => row.title || `Item ${row.item_id}`;
const OPERATOR_LABELS = {eq: "is", ne: "is not", lt: "is under", gt: "is over"};
const SOURCE_DESCRIPTIONS = {
  model: "From this user's history.",
  history: "From the items that you added.",
  both: "From this user's history, and the items that you added.",
  session: "From this session's events, and the history of its user if it has one.",
  basket: "What goes with the items in the basket.",
  popularity: "Nothing is known of this visitor, so these are the trending items.",
  noPositives: "This user has only impressions or dislikes, so these are the trending items.",
};
const OUTCOME_LABELS = {taken: "positive", skipped: "impression", disliked: "dislike"};
const MAX_EVENTS = 100, MAX_CONTRIBUTIONS = 1000, HEALTH_POLL_MILLISECONDS = 2000;
const narrowViewport = matchMedia("(max-width: 46rem)");
// The model version on display. A failed request resets it, so that the next poll renders again.
let renderedVersion = null;
let shouldRevealResults = false;

// An integer id above 2^53 would be rounded, so ids are kept as their source text.
const reviveId = (key, value, context) =>
  /^(item|user)_id$/.test(key) && typeof value === "number" ? context?.source ?? String(value) : value;

async function fetchJson(route, body) {
  const headers = {"content-type": "application/json"};
  if (sessionStorage.apiKey) headers.authorization = `Bearer ${sessionStorage.apiKey}`;
  const response = await fetch(route, {method: body ? "POST" : "GET", headers, body: JSON.stringify(body)})
    .catch(() => null);
  if (!response || response.status >= 500) {
    renderedVersion = null;
    throw new Error(`The server ${response ? "failed" : "is unreachable"}. This page keeps retrying.`);
  }
  if (response.status === 401) {
    getElement("key-form").hidden = false;
    throw new Error(sessionStorage.apiKey ? "That API key is wrong." : "Enter the API key above.");
  }
  const content = JSON.parse(await response.text(), reviveId);
  if (!response.ok) throw new Error(content.detail);
  return content;
}

const fetchItems = ids => ids.length ? fetchJson(`items?${new URLSearchParams(ids.map(id => ["item_id", id]))}`) : [];

// String children become text nodes, never markup.
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), {className});
  element.append(...children);
  return element;
}

function createButton(text, label, onclick) {
  return Object.assign(createElement("button", "", text), {type: "button", ariaLabel: label, onclick});
}

// `load` returns a render function, which runs only if no later call has started.
function renderLatest(load, renderError) {
  let callCount = 0;
  return async () => {
    const callNumber = ++callCount;
    const render = await load().catch(error => () => renderError(error.message));
    if (callNumber === callCount) render();
  };
}

function updateState(modify, focusId = "heading") {
  const state = getState();
  modify(state);
  location.hash = state;
  shouldRevealResults = true;
  getElement(narrowViewport.matches ? "heading" : focusId).focus();
}

function createChip(text, name, value, focusId) {
  const removeValue = () => updateState(state => state.delete(name, value), focusId);
  return createElement("li", "", createButton(text, `Remove ${text}`, removeValue));
}

// `listName` is "history" or "basket".
function addItem(listName, row, focusId) {
  updateState(state => {
    state.delete("like");
    state.delete(listName, row.item_id);
    state.append(listName, row.item_id);
  }, focusId);
}

// A session has its own user, so selecting either one replaces the other.
function selectVisitor(name, id, focusId) {
  updateState(state => {
    for (const key of ["like", "user", "session"]) state.delete(key);
    state.set(name, id);
  }, focusId);
}

function createEventRow(row) {
  const date = row.timestamp > 1e8 && new Date(row.timestamp * 1000).toISOString().slice(0, 10);
  const details = [...new Set([row.event, row.rating !== null && `rated ${row.rating}`, OUTCOME_LABELS[row.outcome], date])];
  return createElement("li", "", getTitle(row), createElement("span", "note", details.filter(Boolean).join(" · ")));
}

const showSimilar = row => updateState(state => state.set("like", row.item_id));
const createSimilarButton = (row, onclick) => createButton("Similar", `Similar to ${getTitle(row)}`, onclick);
const formatEventCount = count => `${count} event${count === 1 ? "" : "s"}`;
const truncateText = text => text.length > 80 ? `${text.slice(0, 79)}…` : text;

// The two largest contributions of each sign, and the sum of the others.
function createContributionRows(explanation) {
  const sumContributions = parts => parts.reduce((sum, part) => sum + part.contribution, 0);
  const sorted = explanation.slice(0, MAX_CONTRIBUTIONS - 1).sort((a, b) => b.contribution - a.contribution);
  const largest = [
    ...sorted.slice(0, 2).filter(part => part.contribution > 0),
    ...sorted.slice(-2).reverse().filter(part => part.contribution < 0),
  ];
  const remainder = {reason: "everything else", contribution: sumContributions(explanation) - sumContributions(largest)};
  return [...largest, remainder].filter(part => Math.abs(part.contribution) >= 0.005).map(({reason, contribution}) => {
    const [sign, className] = contribution < 0 ? ["−", "note negative"] : ["+", "note"];
    return createElement("li", "", reason, " ", createElement("span", className, sign + Math.abs(contribution).toFixed(2)));
  });
}

function createResultRow(row, item = {}, explanation = []) {
  const attributes = Object.entries(item)
    .filter(([name, cell]) => !["item_id", "title", "available"].includes(name) && `${cell ?? ""}`)
    .map(([name, cell]) => truncateText(Array.isArray(cell) ? cell.join(", ") : `${name} ${cell}`));
  return createElement("li", "",
    createElement("div", "",
      createElement("strong", "", getTitle(row)),
      createElement("div", "note", [...attributes.slice(0, 4), `score\u00a0${row.score.toFixed(2)}`].join(" · ")),
      createElement("ul", "contributions", ...createContributionRows(explanation))),
    createElement("div", "actions",
      ...["history", "basket"].map(name =>
        createButton(`Add to ${name}`, `Add to ${name}: ${getTitle(row)}`, () => addItem(name, row))),
      createSimilarButton(row, () => showSimilar(row))));
}

// A later bound replaces an earlier one with the same column and operator.
function parseFilters(texts) {
  const getKey = ([column, operator, , text]) => ["lt", "gt"].includes(operator) ? `${operator} ${column}` : text;
  try {
    const filters = texts.map(text => [...JSON.parse(text), text]);
    return [...new Map(filters.map(filter => [getKey(filter), filter])).values()];
  } catch {
    throw new Error("The filter in this page's URL is malformed. Remove it from the URL.");
  }
}

function buildWhere(filters) {
  const where = Object.create(null);
  for (const [column, operator, value] of filters) {
    const conditions = where[column] ??= {}, listOperator = {eq: "all", ne: "not_in"}[operator];
    if (listOperator) (conditions[listOperator] ??= []).push(value);
    else conditions[operator] = value;
  }
  return where;
}

async function checkSession(sessionId) {
  const [row] = await fetchJson("recommend", {session_id: sessionId, k: 1, exclude: "nothing"});
  if (row?.source === "popularity") throw new Error(`The session “${truncateText(sessionId)}” has no positive events.`);
}

async function fetchResults({userId, sessionId, history, basket, targetId, filters}, errors) {
  const where = buildWhere(filters), context = {user_id: userId, session_id: sessionId, history, basket};
  const rows = await (targetId === null ? fetchJson("recommend", {...context, where})
    : fetchJson("similar", {item_id: targetId, where}));
  const fetchExplanation = row => targetId === null &&
    fetchJson("explain", {...context, item_id: row.item_id, k: MAX_CONTRIBUTIONS})
      .catch(error => void errors.add(error.message));
  const [items, ...explanations] =
    await Promise.all([fetchItems(rows.map(row => row.item_id)), ...rows.map(fetchExplanation)]);
  const source = userId && rows[0]?.source === "history" ? "both"
    : sessionId && rows[0]?.source === "model" ? "session" : rows[0]?.source;
  return {source, isEmpty: !rows.length, rows: rows.map((row, index) => createResultRow(row, items[index], explanations[index] || []))};
}

const renderPage = renderLatest(async () => {
  getElement("results").ariaBusy = "true";
  const state = getState(), errors = new Set();
  const [userId, sessionId, targetId] = ["user", "session", "like"].map(name => state.get(name));
  const [history, basket] = [state.getAll("history"), state.getAll("basket")];
  const itemIds = [...new Set([...history, ...basket])];
  const filters = parseFilters(state.getAll("where"));
  const recoverWith = fallback => error => (errors.add(error.message), fallback);
  const [items, events, results] = await Promise.all([
    fetchItems(targetId === null ? itemIds : [...itemIds, targetId]),
    userId ? fetchJson(`users/${encodeURIComponent(userId)}?k=${MAX_EVENTS + 1}`).catch(recoverWith([])) : [],
    fetchResults({userId, sessionId, history, basket, targetId, filters}, errors).catch(recoverWith({rows: []})),
    sessionId && checkSession(sessionId).catch(recoverWith(null)),
  ]);
  const titles = new Map(items.map(item => [item.item_id, getTitle(item)]));
  const unknownIds = itemIds.filter(id => !titles.has(id));
  if (unknownIds.length) errors.add(`The model has no item “${truncateText(unknownIds.join("”, “"))}”.`);
  const source = results.source === "popularity" && events.length ? "noPositives" : results.source;
  const status = results.isEmpty ? "No item is left. Remove a filter." : SOURCE_DESCRIPTIONS[source] ?? "";
  return () => {
    getElement("history").replaceChildren(
      ...history.map(id => createChip(titles.get(id) ?? id, "history", id, "item-search")));
    getElement("basket").replaceChildren(
      ...basket.map(id => createChip(titles.get(id) ?? id, "basket", id, "basket-search")));
    getElement("selected-session").replaceChildren(
      ...sessionId ? [createChip(`Session ${sessionId}`, "session", sessionId, "session-id")] : []);
    getElement("selected-user").replaceChildren(
      ...userId ? [createChip(`User ${userId}`, "user", userId, "user-search")] : []);
    getElement("user-events").replaceChildren(...events.slice(0, MAX_EVENTS).map(createEventRow));
    getElement("user-details").hidden = !events.length;
    getElement("event-count").textContent = events.length > MAX_EVENTS
      ? `The latest ${MAX_EVENTS} events. Older ones are not listed.` : formatEventCount(events.length);
    getElement("filters").replaceChildren(...filters.map(([column, operator, value, text]) =>
      createChip(`${column} ${OPERATOR_LABELS[operator]} ${value}`, "where", text, "value")));
    getElement("heading").textContent = targetId !== null ? `Similar to ${titles.get(targetId) ?? targetId}`
      : basket.length ? "For this basket" : sessionId ? `For session ${sessionId}`
      : userId ? `For user ${userId}` : history.length ? "For this history" : "For a new user";
    getElement("back").hidden = targetId === null;
    renderResults(results.rows, status, [...errors].join("\n"));
  };
}, message => renderResults([], "", message));

function renderResults(rows, status, errorMessage) {
  getElement("results").replaceChildren(...rows);
  getElement("results").ariaBusy = "false";
  getElement("status").textContent = status;
  getElement("error").textContent = errorMessage;
  const {top} = getElement("heading").getBoundingClientRect();
  if (shouldRevealResults && (top < 0 || top > innerHeight / 3)) getElement("heading").scrollIntoView();
  shouldRevealResults = false;
}

// Enter selects the first option, the arrow keys move the focus, and Escape closes the list.
function attachAutocomplete(input, list, fetchOptions) {
  const renderNote = text => list.replaceChildren(createElement("li", "note", text));
  let isOpen = false;
  const closeList = () => { isOpen = false; list.replaceChildren(); };
  const renderOptions = renderLatest(async () => {
    const query = input.value, options = await fetchOptions(query);
    return () => {
      if (!isOpen) return;
      if (!options.length) return renderNote(`Nothing matches “${query}”.`);
      const closeAfter = action => () => { input.value = ""; closeList(); action(); };
      list.replaceChildren(...options.map(([text, onSelect, item]) => createElement("li", "",
        createButton(text, text, closeAfter(onSelect)),
        ...item ? [createSimilarButton(item, closeAfter(() => showSimilar(item)))] : [])));
    };
  }, renderNote);
  const openList = input.oninput = input.onclick = () => { isOpen = true; return renderOptions(); };
  input.onkeydown = list.onkeydown = async event => {
    const focusTargets = [input, ...list.querySelectorAll("button:first-child")];
    const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (step) {
      event.preventDefault();
      if (isOpen) focusTargets[focusTargets.indexOf(event.target.previousElementSibling ?? event.target) + step]?.focus();
      else openList();
    } else if (event.key === "Escape") {
      event.preventDefault();  // the default clears a search input, which would reopen the list
      input.focus();
      closeList();
    } else if (event.key === "Enter" && event.target === input && input.value.trim()) {
      await openList();
      list.querySelector("button")?.click();
    }
  };
}

for (const [prefix, listName] of [["item", "history"], ["basket", "basket"]]) {
  attachAutocomplete(getElement(`${prefix}-search`), getElement(`${prefix}-options`), async q =>
    (await fetchJson(`items?${new URLSearchParams({q, k: 6})}`))
      .map(row => [getTitle(row), () => addItem(listName, row, `${prefix}-search`), row]));
}

attachAutocomplete(getElement("user-search"), getElement("user-options"), async q => {
  const createOption = (id, text) => [text, () => selectVisitor("user", id, "user-search")];
  const users = await fetchJson(`users?${new URLSearchParams({q, k: 6})}`)
    .catch(error => { if (!q) throw error; return []; });
  const options = users.map(row =>
    createOption(row.user_id, `${row.user_id} (${formatEventCount(row.events)})`));
  return options.length || !q.trim() ? options : [createOption(q.trim(), `Try “${q.trim()}”`)];
});

async function pollHealth() {
  const errors = [];
  try {
    const health = await fetchJson("health");
    const until = health.now && health.data_age_seconds !== null ? `, with events up to ${health.now.slice(0, 10)}` : "";
    getElement("model-summary").textContent =
      `${health.users.toLocaleString()} users and ${health.items.toLocaleString()} items${until}.`;
    if (health.reload_error) errors.push(`${health.reload_error} The previous model is still served.`);
    if (health.store === "down") errors.push("The event store is down, so new events are missing.");
    const version = `${health.version} ${health.loaded} ${health.store}`;
    if (version !== renderedVersion) {
      renderedVersion = version;
      renderModel();
    }
  } catch (error) {
    if (error.message !== getElement("error").textContent) errors.push(error.message);
  }
  const element = getElement("health-error"), text = errors.join("\n");
  if (element.textContent !== text) element.textContent = text;  // a screen reader announces each change
  setTimeout(pollHealth, HEALTH_POLL_MILLISECONDS);
}

async function renderModel() {
  renderPage();
  const columns = (await fetchJson("columns").catch(() => [])).filter(column => column.holds !== "texts");
  const [selectedColumn, selectedOperator] = [getElement("column").value, getElement("operator").value];
  getElement("filter-section").hidden = !columns.length;
  getElement("column").replaceChildren(...columns.map(({name}) => new Option(name, name, false, name === selectedColumn)));
  getElement("column").onchange = () => {
    const column = columns[getElement("column").selectedIndex];
    const operators = column.holds === "labels" ? ["eq", "ne"] : ["lt", "gt", "eq", "ne"];
    getElement("operator").replaceChildren(
      ...operators.map(name => new Option(OPERATOR_LABELS[name], name, false, name === selectedOperator)));
    getElement("values").replaceChildren(...column.values.map(value => new Option(value, value)));
    getElement("value").placeholder = column.values[0] ?? (column.holds === "dates" ? "2026-03-01" : "20");
  };
  if (columns.length) getElement("column").onchange();
}

getElement("filter").onsubmit = event => {
  event.preventDefault();
  const filter = JSON.stringify(["column", "operator", "value"].map(id => getElement(id).value));
  updateState(state => {
    const filters = parseFilters([...state.getAll("where"), filter]);
    state.delete("where");
    for (const [, , , text] of filters) state.append("where", text);
  }, "value");
  getElement("value").value = "";
};
getElement("session-form").onsubmit = event => {
  event.preventDefault();
  const input = getElement("session-id");
  if (input.value.trim()) selectVisitor("session", input.value.trim(), "session-id");
  input.value = "";
};
getElement("key-form").onsubmit = event => {
  event.preventDefault();
  sessionStorage.apiKey = getElement("key").value.trim();
  getElement("key-form").hidden = true;
  renderModel();
};
getElement("back").onclick = () => updateState(state => state.delete("like"));
getElement("edit-query").onclick = () => getElement("query").scrollIntoView();
getElement("user-details").open = !narrowViewport.matches;
onhashchange = renderPage;
pollHealth();
