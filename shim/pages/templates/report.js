const calls = callsOf(JSON.parse($("rows").textContent));
const list = callsView(async ({ place, refused }) => showCall(await detailsAt(place), { refused }), false);
list.show(calls);
conversationsView(list.follow)(conversationsOf(calls));

if (haveTimes(calls)) {
  const [began, ended] = [calls[0].time, calls.at(-1).time], minute = (time) => clock(time).slice(0, 5);
  const until = (day(began) === day(ended) ? "" : `${day(ended)}, `) + minute(ended);
  $("period").textContent = `${day(began)}, ${minute(began)}${until === minute(began) ? "" : ` to ${until}`} UTC`;
}
