// Objects live just long enough to be copied, unless they are reused.
const reuses = "CURED" in process.env;
const recent = Array.from({ length: 100000 }, () => ({ id: 0, tags: [0, 0] }));
for (let id = 0; id < (reuses ? 4e7 : 4e6); id++) {
    if (reuses) recent[id % recent.length].id = id;
    else recent[id % recent.length] = { id, tags: [id, id] };
}
