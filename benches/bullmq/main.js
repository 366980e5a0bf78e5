// BullMQ's side of `benches/redis.rs`. For each line "workload count" on standard input, it prints one
// figure. It stays alive between them, so that its code is warm.

import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';

const connection = { host: '127.0.0.1', port: Number(process.argv[2]) };
const payload = 'x'.repeat(128);
const delayed = () => ({ delay: 1 + Math.floor(Math.random() * 600_000) });
const times = (count, make) => Array.from({ length: count }, make);

async function microsEach(count, work) {
  const start = performance.now();
  await work();
  return ((performance.now() - start) * 1000) / count;
}

function send(queue, count, senders) {
  const sender = async () => {
    for (let n = 0; n < count / senders; n++) await queue.add('job', payload, delayed());
  };
  return microsEach(count, () => Promise.all(times(senders, sender)));
}

async function addInBatches(queue, count, options) {
  for (let n = 0; n < count; n += 1000) {
    await queue.addBulk(times(1000, () => ({ name: 'job', data: payload, opts: options() })));
  }
}

// Runs `work` beside 64 handlers, until `count` jobs are complete.
async function handle(count, handler, work) {
  const worker = new Worker('bench', handler, { connection, concurrency: 64, autorun: false });
  await worker.waitUntilReady();
  let left = count;
  const done = new Promise((resolve) => worker.on('completed', () => --left || resolve()));
  const micros = await microsEach(count, () => (worker.run(), Promise.all([done, work()])));
  await worker.close();
  return micros;
}

const workloads = {
  one: (queue, count) => send(queue, count, 1),
  many: (queue, count) => send(queue, count, 64),
  batches: (queue, count) => microsEach(count, () => addInBatches(queue, count, delayed)),

  async drain(queue, count) {
    await addInBatches(queue, count, () => ({}));
    return handle(count, async () => {}, async () => {});
  },

  async lateness(queue, count) {
    const late = [];
    await handle(count, async (job) => void late.push(performance.now() - job.data), async () => {
      for (let n = 0; n < count; n++) {
        const delay = 1 + Math.floor(Math.random() * 500);
        await queue.add('job', performance.now() + delay, { delay });
        await sleep(1);
      }
    });
    return late.sort((a, b) => a - b)[Math.floor((count * 99) / 100)];
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [workload, count] = line.split(' ');
  const queue = new Queue('bench', { connection, defaultJobOptions: { removeOnComplete: true } });
  await queue.waitUntilReady();
  const figure = await workloads[workload](queue, Number(count));
  await queue.close();
  console.log(figure);
}
