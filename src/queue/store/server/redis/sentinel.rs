//! Asking the sentinels which server is the primary, and hearing from one of them when that changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Role, Value};

use super::address::Address;
use super::background::Duty;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::options::Options;
use super::socket::PATIENCE;
use super::survey::{GRACE, known, survey};
use super::takeovers::Takeovers;

/// How often the sentinel that is listened to is asked, which also shows that it still lives.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Fields = HashMap<String, String>;

pub(super) struct Sentinels {
    /// What the sentinels call the primary.
    service: String,
    given: Vec<Node>,
    /// The TLS settings, login and database for the servers that hold data.
    data: Node,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    /// The sentinels that the others named.
    others: Vec<Node>,
    /// The view of the sentinel that is listened to, while it answers.
    listened_to: Option<View>,
    replicas: u32,
}

/// What one sentinel believes.
#[derive(Clone)]
pub(super) struct View {
    pub(super) primary: Address,
    /// Whether a failover has begun that has not yet named its new primary.
    pub(super) is_electing: bool,
    /// Rises with each failover.
    epoch: u64,
    replicas: u32,
}

impl Sentinels {
    pub(super) fn new(mut given: Vec<Node>, service: &str, options: &Options) -> Self {
        let data = given[0].clone().for_data(options);
        // A sentinel has no databases, so the one in its URL is the primary's.
        given.iter_mut().for_each(|sentinel| sentinel.database = 0);
        Self { service: service.to_owned(), given, data, heard: Mutex::default() }
    }

    pub(super) fn primary(&self, deadline: Instant) -> Result<Node, Fault> {
        let (view, _) = self.view(GRACE, deadline)?;
        Ok(self.data.at(view.primary))
    }

    /// How many replicas the sentinels last knew of, dead or alive.
    pub(super) fn replicas(&self) -> u32 {
        self.heard.lock().replicas
    }

    /// Asks all sentinels, and believes the one that knows of the latest failover. Also returns whether
    /// all of them answered.
    pub(super) fn view(&self, grace: Duration, deadline: Instant) -> Result<(View, bool), Fault> {
        let (service, all) = (self.service.clone(), self.all());
        let asked = all.len();
        let answers = survey(all, grace, deadline, move |node, connection| {
            let view = ask(connection, &service, deadline)?;
            Ok((view, others(node, connection, &service, deadline).unwrap_or_default()))
        });
        let answers = answers.map_err(explain_login)?;
        let have_all_answered = answers.len() == asked;
        let (views, others): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let mut heard = self.heard.lock();
        heard.others = others.concat();
        let views = views.into_iter().chain(heard.listened_to.clone());
        let view = views.max_by_key(|view| (view.epoch, view.is_electing));
        let view = view.expect("a survey has an answer");
        heard.replicas = view.replicas;
        Ok((view, have_all_answered))
    }

    fn all(&self) -> Vec<Node> {
        known(&self.given, &self.heard.lock().others)
    }

    /// Listens to one sentinel, and announces a takeover when it names a primary other than `primary`.
    /// Returns `Ok` once the store is gone.
    pub(super) fn listen(
        &self,
        primary: &mut Address,
        duty: &mut Duty,
        takeovers: &Takeovers,
    ) -> Result<(), Fault> {
        let mut all = self.all();
        let sentinel = all.swap_remove(fastrand::usize(..all.len()));
        let soon = || Instant::now() + PATIENCE;
        let mut listen = || {
            let mut events = Connection::open(&sentinel, soon())?;
            let mut questions = Connection::open(&sentinel, soon())?;
            // The sentinel that leads a failover says `+switch-master` only when it is all over.
            let mut subscribe = redis::cmd("SUBSCRIBE");
            subscribe.arg(("+switch-master", "+promoted-slave"));
            match events.call::<Value>(&subscribe, soon()) {
                // A user who may not subscribe is left with the heartbeat.
                Err(fault) if fault.code() != Some("NOPERM") => return Err(fault),
                _ => {}
            }
            while duty.goes_on() {
                let view = ask(&mut questions, &self.service, soon())?;
                duty.succeeded();
                let is_new = view.primary != *primary;
                primary.clone_from(&view.primary);
                let mut heard = self.heard.lock();
                heard.replicas = view.replicas;
                // No event here tells of a failover that is given up, so `is_electing` would go stale.
                heard.listened_to = Some(View { is_electing: false, ..view });
                drop(heard);
                if is_new {
                    takeovers.announce();
                }
                events.listen(Instant::now() + HEARTBEAT)?;
            }
            Ok(())
        };
        listen().inspect_err(|_| self.heard.lock().listened_to = None)
    }
}

/// A sentinel that refuses a login has often been given the primary's, or none.
fn explain_login(mut fault: Fault) -> Fault {
    if let Cause::Refused(refusal) = &mut fault.cause {
        if matches!(&*refusal.code, "WRONGPASS" | "NOAUTH") || refusal.details.starts_with("AUTH") {
            refusal.details += " (sentinels have a login of their own, which `redis+sentinel://` takes \
                as `?sentinel_username=...&sentinel_password=...`; `redis_login` is for the primary)";
        }
    }
    fault
}

fn ask(connection: &mut Connection, service: &str, deadline: Instant) -> Result<View, Fault> {
    let mut questions = redis::pipe();
    questions.cmd("SENTINEL").arg(("MASTER", service));
    questions.cmd("SENTINEL").arg(("GET-MASTER-ADDR-BY-NAME", service));
    connection.send(&questions.get_packed_pipeline(), deadline)?;
    let fields: Fields = connection.receive(deadline).map_err(|fault| {
        let problem = match &fault.cause {
            Cause::Refused(refusal) if refusal.details.starts_with("No such master") => {
                format!("is a sentinel that knows no primary called {service:?}")
            }
            Cause::Refused(refusal) if refusal.is_unknown_command() => {
                "is not a sentinel".to_owned()
            }
            _ => return fault,
        };
        connection.fault(Cause::Unusable(problem))
    })?;
    // From the promotion on, this is the new primary, while `fields` still describe the old one.
    let (host, port): (String, u16) = connection.receive(deadline)?;
    let primary = connection.address().neighbour(&host, port);
    let view = || {
        let is_failing_over = fields.get("flags")?.contains("failover_in_progress");
        Some(View {
            is_electing: is_failing_over && address(connection, &fields)? == primary,
            epoch: fields.get("config-epoch")?.parse().ok()?,
            replicas: fields.get("num-slaves")?.parse().ok()?,
            primary,
        })
    };
    view().ok_or_else(|| connection.garbled())
}

/// The other sentinels that this one knows.
fn others(
    node: &Node,
    connection: &mut Connection,
    service: &str,
    deadline: Instant,
) -> Result<Vec<Node>, Fault> {
    let all: Vec<Fields> =
        connection.call(redis::cmd("SENTINEL").arg(("SENTINELS", service)), deadline)?;
    Ok(all.iter().filter_map(|fields| Some(node.at(address(connection, fields)?))).collect())
}

fn address(connection: &Connection, fields: &Fields) -> Option<Address> {
    Some(connection.address().neighbour(fields.get("ip")?, fields.get("port")?.parse().ok()?))
}

/// Reads the reply to `ROLE`: fails unless the server is a primary, and counts its replicas if this
/// user may ask.
pub(super) fn read_role(
    connection: &mut Connection,
    deadline: Instant,
) -> Result<Option<u32>, Fault> {
    match connection.receive::<Value>(deadline).map(redis::from_redis_value) {
        Ok(Ok(Role::Primary { replicas, .. })) => Ok(Some(replicas.len() as u32)),
        Ok(_) => Err(connection.fault(Cause::Deposed)),
        // Without the right to ask, a read-only replica is still found out: it refuses the script.
        Err(fault) if fault.code().is_some() && !fault.may_pass() => Ok(None),
        Err(fault) => Err(fault),
    }
}
