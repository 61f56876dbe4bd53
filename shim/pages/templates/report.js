const shown = callsView(async (call) => showCall(await detailsAt(call.place)), false)(JSON.parse($("rows").textContent));
const [began, ended] = [shown[0].time, shown.at(-1).time];
if (!$("axis").hidden) {
  const minute = (time) => clock(time).slice(0, 5);
  const until = (day(began) === day(ended) ? "" : `${day(ended)}, `) + minute(ended);
  $("period").textContent = `${day(began)}, ${minute(began)}` + (until === minute(began) ? "" : ` to ${until}`);
}
