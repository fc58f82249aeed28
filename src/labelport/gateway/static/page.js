// Names, labels and messages are other people's text, so they are only ever set as textContent.
const AT_ONCE = 4;
const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

const waiting = [];
const locked = [];
let running = 0;
let key = "";
let lastName = "photo.jpg";

function ask(path, options = {}) {
  return fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
}

function quoted(word) {
  return /^[\w@./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function showCommand() {
  const needsKey = key || !byId("key-form").hidden;
  const header = needsKey ? ' -H "Authorization: Bearer $LABELPORT_API_KEY"' : "";
  const file = quoted(`@${lastName === "-" ? "./-" : lastName}`);
  const url = quoted(new URL("v1/classify", location.href).href);
  byId("curl").textContent = `curl${header} --data-binary ${file} ${url}`;
  byId("copy").textContent = "Copy";
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText(byId("curl").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    // Over plain HTTP, a browser gives the clipboard to localhost only.
    getSelection().selectAllChildren(byId("curl"));
    byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
}

async function showModel() {
  let text = "The server cannot be reached.";
  try {
    const reply = await ask("v1/model");
    const model = await reply.json();
    byId("key-form").hidden = reply.status !== 401;
    if (reply.ok) text = model.name ? `${model.name} · ${model.classes} classes · ${model.device.toUpperCase()}` : "";
    else if (reply.status === 401) text = key ? "That key was refused." : "";
    else text = "The model is not ready yet.";
    if (reply.status === 503) setTimeout(showModel, 2000);
  } catch {
    setTimeout(showModel, 2000);
  }
  byId("model").textContent = text;
  showCommand();
}

function add(files) {
  const cards = [...files].map((file) => {
    const card = fromTemplate("card");
    const picture = card.querySelector("img");
    card.querySelector("h2").textContent = lastName = file.name;
    picture.onload = () => URL.revokeObjectURL(picture.src);
    picture.onerror = () => {
      URL.revokeObjectURL(picture.src);
      picture.hidden = true;
      picture.nextElementSibling.hidden = false;
    };
    picture.src = URL.createObjectURL(file);
    waiting.push({ file, card });
    return card;
  });
  byId("cards").prepend(...cards);
  showCommand();
  sendWaiting();
}

function sendWaiting() {
  while (running < AT_ONCE && waiting.length) {
    running += 1;
    classify(waiting.shift()).finally(() => {
      running -= 1;
      sendWaiting();
    });
  }
}

async function classify(job) {
  const began = performance.now();
  let answer;
  try {
    answer = await (await ask("v1/classify", { method: "POST", body: job.file })).json();
  } catch {
    answer = { error: { code: "unavailable", message: "the file could not be read, or the server did not answer" } };
  }
  if (answer.error?.code === "unauthorized") {
    locked.push(job);
    byId("key-form").hidden = false;
  }
  show(job, answer, performance.now() - began);
}

function show({ file, card }, { predictions = [], error }, milliseconds) {
  const rows = predictions.map(({ label, score }) => {
    const row = fromTemplate("prediction");
    row.querySelector(".label").textContent = label;
    row.querySelector(".score").textContent = `${(100 * score).toFixed(1)}%`;
    row.querySelector("i").style.width = `${100 * score}%`;
    return row;
  });
  card.querySelector("ol").replaceChildren(...rows);
  card.querySelector(".error").hidden = !error;
  card.querySelector(".error").textContent = error ? `${error.code}: ${error.message}` : "";
  const size = Math.ceil(file.size / 1000).toLocaleString();
  card.querySelector(".timing").textContent = `${Math.round(milliseconds)} ms · ${size} kB`;
  card.setAttribute("aria-busy", "false");
}

byId("pick").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
byId("copy").onclick = copyCommand;
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  waiting.push(...locked.splice(0));
  showModel();
  sendWaiting();
};
addEventListener("paste", ({ clipboardData }) => add(clipboardData.files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  add(event.dataTransfer.files);
});
showCommand();
showModel();
