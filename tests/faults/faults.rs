//! The faults, and the choice among them. No choice depends on what the clients report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use testkit::{MILLI, SECOND};

use crate::LEASE;
use crate::deployment::{Deployment, Servers};
use crate::ledger::Time;
use crate::proxy::{BOTH_WAYS, Fate, Proxy, Way};
use crate::stage::{CLIENTS, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillClient,
    KillAllClients,
    /// SIGTERM, and a new process.
    Redeploy,
    /// SIGSTOP, and then SIGCONT.
    Freeze,
    FreezePastLease,
    RestartServer,
    CutConnections,
    /// A request or a reply is lost with its connection.
    CutInFlight,
    Delay,
    /// Bytes arrive after the lease, and perhaps after their call has timed out.
    DelayPastLease,
    BlackHole,
    StandbyAway,
    /// The primary dies, and the standby is promoted.
    Failover,
    /// The same, but the primary's host falls silent.
    FailoverFromSilence,
    /// The primary loses its standby, restarts with writes that only it has, and then dies.
    FailoverFromBehind,
    /// The same, but those writes time out before the restart, so they are sent anew.
    FailoverFromFarBehind,
}

use Fault::*;

/// With their weights. Those that take long are rare.
const OF_CLIENTS: &[(Fault, usize)] =
    &[(KillClient, 20), (KillAllClients, 4), (Redeploy, 4), (Freeze, 12), (FreezePastLease, 6)];
const OF_SERVERS: &[(Fault, usize)] = &[
    (RestartServer, 6),
    (CutConnections, 12),
    (CutInFlight, 18),
    (Delay, 8),
    (DelayPastLease, 3),
    (BlackHole, 2),
    (StandbyAway, 2),
    (Failover, 1),
    (FailoverFromSilence, 1),
    (FailoverFromBehind, 1),
    (FailoverFromFarBehind, 1),
];
/// Those that can strike while another lasts.
const SUDDEN: &[Fault] = &[KillClient, KillAllClients, RestartServer, CutConnections];

/// Inflicts at least `count` faults, and waits after each until work resumes.
pub fn inflict<D: Deployment>(stage: &mut Stage<D>, count: u64) -> Tally {
    let of_servers = if stage.deployment.servers().is_some() { OF_SERVERS } else { &[] };
    let weights = [OF_CLIENTS, of_servers].concat();
    let deck = weights.iter().flat_map(|&(fault, weight)| vec![fault; weight]).collect();
    // Even a short run has one of each.
    let mut first = Vec::from_iter(weights.iter().map(|&(fault, _)| fault));
    stage.random.shuffle(&mut first);

    stage.await_work();
    let (start, mut run) = (Instant::now(), Run { stage, deck, tally: Tally::default() });
    while run.tally.total() < count {
        let fault = first.pop().unwrap_or_else(|| run.draw(|_| true));
        // Or every fault would come just after a report.
        thread::sleep(run.millis(0..30));
        let began = Instant::now();
        run.strike(fault);
        let ended = Instant::now();
        run.stage.await_work();
        let row = run.tally.rows.entry(fault).or_default();
        row.spent += began.elapsed();
        row.longest_stall = row.longest_stall.max(ended.elapsed());
    }
    Tally { spent: start.elapsed(), ..run.tally }
}

struct Run<'a, D: Deployment> {
    stage: &'a mut Stage<D>,
    /// Each fault that this store can have, as often as its weight says.
    deck: Vec<Fault>,
    tally: Tally,
}

impl<D: Deployment> Run<'_, D> {
    fn draw(&mut self, is_fit: impl Fn(&Fault) -> bool) -> Fault {
        self.stage.random.choice(Vec::from_iter(self.deck.iter().copied().filter(is_fit))).unwrap()
    }

    fn millis(&mut self, range: std::ops::Range<u32>) -> Duration {
        self.stage.random.u32(range) * MILLI
    }

    fn servers(&mut self) -> &mut dyn Servers {
        self.stage.deployment.servers().unwrap()
    }

    fn strike(&mut self, fault: Fault) {
        self.tally.rows.entry(fault).or_default().count += 1;
        self.stage.tell(format_args!("{}: {fault:?}", self.tally.total()));
        let (slot, brief) = (self.stage.random.usize(..CLIENTS), self.millis(20..150));
        match fault {
            KillClient => self.stage.kill(&[slot]),
            KillAllClients => self.stage.kill(&Vec::from_iter(0..CLIENTS)),
            Redeploy => self.stage.redeploy(slot),
            Freeze => self.freeze(slot, brief),
            FreezePastLease => self.freeze(slot, LEASE + brief),
            RestartServer => self.servers().restart(),
            CutConnections => {
                let slots = self.one_or_all();
                self.proxies(&slots).for_each(Proxy::cut);
            }
            CutInFlight => self.afflict(Fate::Cut, brief),
            Delay => self.afflict(Fate::Delay(brief / 3), 2 * brief),
            DelayPastLease => {
                let end =
                    Instant::now() + LEASE + brief + D::TIMEOUT * self.stage.random.u32(..=4) / 4;
                self.afflict(Fate::HoldUntil(end), brief);
            }
            BlackHole => self.afflict(Fate::Swallow, brief),
            StandbyAway => {
                self.servers().detach();
                self.let_last(2 * brief);
                self.servers().attach();
            }
            Failover | FailoverFromSilence | FailoverFromBehind | FailoverFromFarBehind => {
                self.fail_over(fault, brief)
            }
        }
    }

    /// Lets a fault last this long. At times another strikes in the middle.
    fn let_last(&mut self, span: Duration) {
        thread::sleep(span / 2);
        if self.stage.random.u32(..4) == 0 {
            self.stage.tell("  meanwhile:");
            let fault = self.draw(|fault| SUDDEN.contains(fault));
            self.strike(fault);
        }
        thread::sleep(span / 2);
    }

    fn freeze(&mut self, slot: usize, span: Duration) {
        self.stage.tell(format_args!("  slot {slot}, for {span:?}"));
        self.stage.signal(slot, "STOP");
        self.let_last(span);
        self.stage.signal(slot, "CONT");
    }

    fn one_or_all(&mut self) -> Vec<usize> {
        let slot = self.stage.random.usize(..=CLIENTS);
        let slots = if slot == CLIENTS { Vec::from_iter(0..CLIENTS) } else { vec![slot] };
        self.stage.tell(format_args!("  slots {slots:?}"));
        slots
    }

    fn proxies(&self, slots: &[usize]) -> impl Iterator<Item = &Proxy> {
        slots.iter().flat_map(|&slot| &self.stage.proxies[slot])
    }

    fn afflict(&mut self, fate: Fate, span: Duration) {
        let ways = [&[Way::Requests], &[Way::Replies], BOTH_WAYS][self.stage.random.usize(..3)];
        let slots = self.one_or_all();
        self.stage.tell(format_args!("  {ways:?}, for {span:?}"));
        self.proxies(&slots).for_each(|proxy| proxy.afflict(ways, fate));
        self.let_last(span);
        self.proxies(&slots).for_each(Proxy::heal);
    }

    fn fail_over(&mut self, fault: Fault, brief: Duration) {
        let (began, old) = (Time::now(), self.servers().primary_host());
        if matches!(fault, FailoverFromBehind | FailoverFromFarBehind) {
            self.servers().detach();
            thread::sleep(if fault == FailoverFromBehind { brief } else { D::TIMEOUT + 2 * brief });
            self.servers().restart();
            thread::sleep(LEASE / 2 + brief);
        } else if fault == FailoverFromSilence {
            self.stage.proxies.iter().for_each(|to| to[old].afflict(BOTH_WAYS, Fate::Swallow));
        }
        self.servers().fail_over();
        self.stage.tell("  the new primary has a standby");
        let sockets = self.servers().sockets();
        for proxies in &self.stage.proxies {
            proxies.iter().zip(&sockets).for_each(|(proxy, to)| proxy.lead_to(to.clone()));
        }
        if fault == FailoverFromSilence && self.servers().primary_host() != old {
            // The clients must get past the silent host by themselves.
            self.stage.await_work();
        }
        self.stage.proxies.iter().for_each(|to| to[old].heal());
        if self.servers().delivers_unconfirmed() {
            // A handler can begin a while after its message has come.
            self.stage.ledger.unconfirmed.push(began..Time::now() + SECOND);
        }
    }
}

#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<Fault, Row>,
    spent: Duration,
}

#[derive(Default)]
struct Row {
    count: u64,
    spent: Duration,
    /// From the end of a fault until every client worked again.
    longest_stall: Duration,
}

impl Tally {
    fn total(&self) -> u64 {
        self.rows.values().map(|row| row.count).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} faults in {:.0?}", self.total(), self.spent)?;
        writeln!(f, "{:21} {:>6} {:>9} {:>17}", "Fault", "Count", "Spent, s", "Longest stall, s")?;
        self.rows.iter().try_for_each(|(fault, Row { count, spent, longest_stall })| {
            let (spent, stall) = (spent.as_secs_f64(), longest_stall.as_secs_f64());
            writeln!(f, "{:21} {count:>6} {spent:>9.1} {stall:>17.2}", format!("{fault:?}"))
        })
    }
}
