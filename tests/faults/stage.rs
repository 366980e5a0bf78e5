//! A deployment, its clients and the proxies between them, with the ledger and the story so far.

use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fmt};

use fastrand::Rng;
use testkit::child::Child;
use testkit::{LIMIT, MILLI, Queue};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Limit, MessageInfo, QueueError};

use crate::LEASE;
use crate::client::{self, Client, Report};
use crate::deployment::Deployment;
use crate::ledger::{Entry, Event, GAP, Ledger, PLACES, Plan, Time};
use crate::proxy::Proxy;

/// One for each way to receive.
pub const CLIENTS: usize = 3;

/// A client's number, and a line of its output.
type Line = (u32, String);

pub struct Stage<D: Deployment> {
    /// By slot. They end before the deployment does.
    processes: Vec<Process>,
    pub deployment: D,
    /// By slot, then by host.
    pub proxies: [Vec<Proxy>; CLIENTS],
    pub ledger: Ledger,
    pub random: Rng,
    seed: u64,
    story: Vec<(Time, String)>,
    started: u32,
    reports: (Sender<Line>, Receiver<Line>),
}

struct Process {
    client: Client,
    id: u32,
    /// Gives the child back unreaped when its output ends, so that `id` stays its own.
    reader: Option<JoinHandle<Child>>,
    is_ready: bool,
    /// When the latest message that it had accepted was made.
    last_sent: Time,
    last_handled: Time,
}

impl Process {
    fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.id);
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn kill(&mut self) -> Option<Child> {
        self.reader.take().map(|reader| {
            self.signal("KILL");
            reader.join().unwrap()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl<D: Deployment> Stage<D> {
    pub fn new(seed: u64) -> Self {
        let mut deployment = D::start();
        let sockets = deployment.servers().map(|servers| servers.sockets()).unwrap_or_default();
        let mut stage = Self {
            processes: Vec::new(),
            deployment,
            proxies: [(); CLIENTS].map(|()| sockets.iter().cloned().map(Proxy::start).collect()),
            ledger: Ledger::default(),
            random: Rng::with_seed(seed),
            seed,
            story: Vec::new(),
            started: 0,
            reports: mpsc::channel(),
        };
        // The guests need it to exist.
        stage.wait_for("the queue is made", |stage| {
            let limit = |queue: Queue| {
                queue.limit_groups(Limit::new().at_once(PLACES as u32))?;
                queue.limit_group("paced", Limit::new().rate(1, GAP))
            };
            stage.open(false).and_then(limit).is_ok()
        });
        stage
    }

    pub fn tell(&mut self, what: impl fmt::Display) {
        self.story.push((Time::now(), what.to_string()));
    }

    fn address(&self, slot: usize) -> String {
        self.deployment.address(&Vec::from_iter(self.proxies[slot].iter().map(|it| it.port)))
    }

    fn open(&self, as_guest: bool) -> Result<Queue, QueueError> {
        let builder = DelayQueue::builder(&Wheel::new());
        D::open(if as_guest { builder.guest() } else { builder }, &self.address(0))
    }

    fn spawn(&mut self, client: Client) -> Process {
        self.started += 1;
        let client = Client { number: self.started, ..client };
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(client::VARIABLE, serde_json::to_string(&client).unwrap());
        let address = self.address(client.slot);
        let mut child = Child::start_with(command, address.as_ref(), self.random.u64(..));
        let (id, reports) = (child.id(), self.reports.0.clone());
        let reader = Some(thread::spawn(move || {
            child.reports().for_each(|line| drop(reports.send((client.number, line))));
            child
        }));
        self.tell(format_args!("  client {} starts in slot {}", client.number, client.slot));
        let never = Time::default();
        Process { client, id, reader, is_ready: false, last_sent: never, last_handled: never }
    }

    pub fn start_clients(&mut self, lease: Duration) {
        let client = |slot| Client { number: 0, slot, lease, sends: true };
        self.processes = (0..CLIENTS).map(|slot| self.spawn(client(slot))).collect();
    }

    pub fn signal(&self, slot: usize, name: &str) {
        self.processes[slot].signal(name);
    }

    /// Kills them all before it starts others in their place.
    pub fn kill(&mut self, slots: &[usize]) {
        self.assert_all_run();
        slots.iter().for_each(|&slot| drop(self.processes[slot].kill()));
        for &slot in slots {
            self.processes[slot] = self.spawn(self.processes[slot].client);
        }
    }

    /// Stops it cleanly, and starts another in its place.
    pub fn redeploy(&mut self, slot: usize) {
        self.stop(slot..slot + 1);
        self.processes[slot] = self.spawn(self.processes[slot].client);
    }

    fn stop(&mut self, slots: std::ops::Range<usize>) {
        self.wait_for("the clients are ready", |stage| {
            stage.assert_all_run();
            stage.processes.iter().all(|process| process.is_ready)
        });
        slots.clone().for_each(|slot| self.signal(slot, "TERM"));
        for slot in slots {
            self.wait_for("a client stops", |stage| stage.processes[slot].has_ended());
            let mut child = self.processes[slot].reader.take().unwrap().join().unwrap();
            assert!(child.wait().success(), "the client in slot {slot} did not stop cleanly");
        }
    }

    fn assert_all_run(&self) {
        let ended = self.processes.iter().position(Process::has_ended);
        assert_eq!(ended, None, "the client in this slot has ended by itself");
    }

    /// Waits until every client has had a new message accepted, and has begun to handle one.
    pub fn await_work(&mut self) {
        let now = Time::now();
        self.wait_for("work resumes", |stage| {
            stage.assert_all_run();
            stage.processes.iter().all(|it| it.last_sent > now && it.last_handled > now)
        });
    }

    /// Stops the clients, has others handle all that is not meant to stay, and lists the rest.
    pub fn drain(&mut self) {
        self.tell("drain");
        self.stop(0..CLIENTS);
        let client = |slot| Client { number: 0, slot, lease: LEASE, sends: false };
        self.processes = (0..CLIENTS).map(|slot| self.spawn(client(slot))).collect();

        let (mut queue, mut left) = (None, None);
        self.wait_for("the queue opens", |stage| {
            queue = stage.open(true).ok();
            queue.is_some()
        });
        let queue = queue.unwrap();
        self.wait_for("the queue is drained", |stage| {
            stage.assert_all_run();
            thread::sleep(100 * MILLI);
            left = list_if_drained(&queue).ok().flatten();
            left.is_some()
        });
        self.stop(0..CLIENTS);
        self.processes.clear();
        self.read_reports();

        // What an earlier drain found may have been lost since.
        for history in self.ledger.histories.values_mut() {
            history.entries.retain(|entry| !matches!(entry.event, Event::Listed(_)));
        }
        for info in left.unwrap() {
            let event = Event::Listed(info.id().to_string());
            self.ledger.note(plan_of(&info), Entry { client: None, at: Time::now(), event });
        }
    }

    fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        loop {
            self.read_reports();
            if condition(self) {
                return;
            }
            assert!(start.elapsed() < LIMIT, "waited in vain until {what}");
            thread::sleep(5 * MILLI);
        }
    }

    fn read_reports(&mut self) {
        for (number, line) in self.reports.1.try_iter() {
            let process = self.processes.iter_mut().find(|it| it.client.number == number);
            let report = serde_json::from_str(&line).unwrap();
            match (process, &report) {
                (Some(process), Report::Ready) => process.is_ready = true,
                (Some(process), Report::Entry(plan, entry)) => match &entry.event {
                    Event::Accepted(_) => process.last_sent = plan.made,
                    Event::Handled(it) => process.last_handled = process.last_handled.max(it.began),
                    _ => {}
                },
                (None, _) => {}
            }
            if let Report::Entry(plan, entry) = report {
                self.ledger.note(plan, entry);
            }
        }
    }
}

impl<D: Deployment> Drop for Stage<D> {
    fn drop(&mut self) {
        if thread::panicking() {
            let mut text = format!("The story on {}, with FAULTS_SEED={}:\n", D::NAME, self.seed);
            text.extend(self.story.iter().map(|(at, what)| format!("{at:?} {what}\n")));
            for Process { client, last_sent, last_handled, .. } in &self.processes {
                let number = client.number;
                text += &format!(
                    "Client {number} sent at {last_sent:?}, handled at {last_handled:?}\n"
                );
            }
            println!("{text}");
        }
    }
}

fn plan_of(info: &MessageInfo<String>) -> Plan {
    Plan::from_payload(info.payload().unwrap())
}

/// The messages, if all of them are meant to stay.
fn list_if_drained(queue: &Queue) -> Result<Option<Vec<MessageInfo<String>>>, QueueError> {
    let stats = queue.stats()?;
    assert_eq!(stats.dead, 0, "{:?}", queue.list_dead(None, 3));
    if stats.ready + stats.held + stats.leased > 0 {
        return Ok(None);
    }
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page = queue.list(after, 1000)?;
        if !page.items.iter().all(|info| plan_of(info).stays) {
            return Ok(None);
        }
        all.extend(page.items);
        after = page.next;
        if after.is_none() {
            // One that was delayed when they were counted may be in a handler by now.
            return Ok((all.len() as u64 == stats.delayed).then_some(all));
        }
    }
}
