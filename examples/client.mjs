// npm install zeromq && node client.mjs ipc:///run/edge-daemon/query.sock photo.jpg
import { readFile } from "node:fs/promises";
import { Request } from "zeromq";

const [endpoint, image] = process.argv.slice(2);
const socket = new Request({ receiveTimeout: 30_000, linger: 0 });
socket.connect(endpoint);
await socket.send([JSON.stringify({ op: "classify" }), await readFile(image)]);
const reply = JSON.parse((await socket.receive())[0]);
if (!reply.ok) throw new Error(reply.error.message);
console.log(reply.verdict, reply.p_fake);
