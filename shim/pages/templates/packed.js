const unpacked = new Map();
let packed;

// The details of the page's nth call.
async function detailsAt(index) {
  packed ??= JSON.parse($("packs").textContent);
  const pack = Math.floor(index / packed.size);
  if (!unpacked.has(pack)) {
    const bytes = Uint8Array.from(atob(packed.packs[pack]), (character) => character.charCodeAt(0));
    unpacked.set(pack, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return (await unpacked.get(pack))[index % packed.size];
}
