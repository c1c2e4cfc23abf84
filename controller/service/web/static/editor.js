// Editing a schedule. The service reads each draft, so the page needs to know nothing of times and files.

import { call } from "./api.js";
import { $, tell, write } from "./dom.js";
import { placeHandles } from "./handles.js";
import { showDraft } from "./timeline.js";

const editor = $("editor");
const { points, ramp, repeat, keep, file } = editor.elements;

let name = null; // of the setpoint whose schedule is being edited
let others = {}; // its keys that have no field
let draft = null; // as the service has read it
let checked = 0; // so that only the answer to the latest draft is shown
let typing;

const asText = (schedule) => schedule.map((point) => point.join(", ")).join("\n");

/** `running` is the state of the schedule in force, if there is one. */
export async function edit(setpoint, running, change) {
  const written = await call(`schedules/${setpoint}`).catch(() => null);
  if (!written) return tell("The service does not answer.", "bad");
  name = setpoint;
  others = { within: written.within, timezone: written.timezone };
  [points.value, ramp.checked, repeat.value] = [asText(written.schedule), written.ramp, written.repeat ?? ""];
  keep.checked = running?.kind === "elapsed" && !running.finished;
  keep.parentElement.hidden = !keep.checked;
  editor.onsubmit = async (event) => {
    event.preventDefault();
    if (await change(`schedules/${name}`, typed(), () => [`${name} has its new schedule.`, "good"])) close();
  };
  write($("edited"), `The schedule of ${name}`);
  editor.hidden = false;
  points.focus({ preventScroll: true });
  check();
}

function close() {
  clearTimeout(typing);
  checked++;
  [draft, editor.hidden] = [null, true];
  showDraft({});
}

function typed() {
  const keys = { ramp: ramp.checked, repeat: repeat.value.trim() || null, keep_place: keep.checked };
  return { schedule: points.value, ...keys, ...others };
}

/** Show what the draft, or a file in its place, would do; or what is wrong with it. */
async function check(upload) {
  const order = ++checked;
  const answer = await call(`schedules/${name}/preview`, { ...typed(), file: upload }).catch((error) => error);
  if (order !== checked) return;
  draft = answer instanceof Error ? null : answer;
  if (draft && upload) points.value = asText(draft.schedule);
  write($("fault"), draft ? "" : answer.status ? answer.message : "The service does not answer.");
  // One that begins when it is applied keeps up with the present. Any other stays where it lies.
  if (draft?.kind === "elapsed" && !keep.checked) delete draft.rows;
  showDraft(draft ? { [name]: draft } : {});
}

function dragged(schedule) {
  points.value = asText(schedule);
  check();
}

for (const field of [points, ramp, repeat, keep]) {
  field.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(check, 300);
  };
}
file.onchange = () => {
  const reader = new FileReader();
  reader.onload = () => check(reader.result.split(",")[1] ?? "");
  reader.readAsDataURL(file.files[0]); // in base64
  file.value = "";
};
$("cancel").onclick = close;
$("traces").addEventListener("drawn", () => placeHandles(name, draft, dragged));
