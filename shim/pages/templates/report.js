const calls = callsOf(JSON.parse($("rows").textContent));
const byId = groups(calls, (call) => call.id);
// Files that were joined may hold an id twice.
const keyOf = (call) => (call.id && byId.get(call.id)[0] === call ? call.id.toWellFormed() : `~${call.place}`);
const list = callsView(keyOf, false);
list.show(calls);
conversationsView(list.follow)(conversationsOf(calls));
bindCall(async (key) => {
  const call = calls.find((call) => keyOf(call) === key);
  if (!call) throw new Error("this report has no such call");
  return [await detailsAt(call.place), { refused: call.refused }];
});

if (haveTimes(calls)) {
  const [began, ended] = [calls[0].time, calls.at(-1).time], minute = (time) => clock(time).slice(0, 5);
  const until = (day(began) === day(ended) ? "" : `${day(ended)}, `) + minute(ended);
  $("period").textContent = `${day(began)}, ${minute(began)}${until === minute(began) ? "" : ` to ${until}`} UTC`;
}
