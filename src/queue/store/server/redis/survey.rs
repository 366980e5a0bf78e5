//! Putting one question to several servers at once, so that a dead one holds up nothing.

use std::thread;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;

/// How long the other servers usually get once one has answered.
pub(super) const GRACE: Duration = Duration::from_millis(200);

/// Returns at least one answer, or the fault that says most. There must be at least one node.
/// Once one has answered, the others have `grace`.
pub(super) fn survey<A: Send + 'static>(
    nodes: Vec<Node>,
    grace: Duration,
    deadline: Instant,
    ask: impl Fn(&Node, &mut Connection) -> Result<A, Fault> + Clone + Send + 'static,
) -> Result<Vec<A>, Fault> {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let (mut answers, mut faults) = (Vec::new(), Vec::new());
    let silence = Cause::Silent.at(&nodes[0].address);
    for node in nodes {
        let (sender, ask, address) = (sender.clone(), ask.clone(), node.address.clone());
        let started = thread::Builder::new().name("tickwheel-ask".into()).spawn(move || {
            let connection = Connection::open(&node, deadline);
            drop(sender.send(connection.and_then(|mut connection| ask(&node, &mut connection))));
        });
        faults.extend(started.err().map(|error| Cause::Broken(error).at(&address)));
    }
    drop(sender);

    let mut until = deadline;
    while let Ok(result) = receiver.recv_deadline(until) {
        match result {
            Ok(answer) => {
                answers.push(answer);
                until = until.min(Instant::now() + grace);
            }
            Err(fault) => faults.push(fault),
        }
    }
    if !answers.is_empty() {
        return Ok(answers);
    }
    let weight = |fault: &Fault| (!fault.may_pass(), !fault.is_nobody_there());
    Err(faults.into_iter().max_by_key(weight).unwrap_or(silence))
}

/// The servers that can be asked: those that the user gave, and those that they last named.
pub(super) fn known(given: &[Node], learned: &[Node]) -> Vec<Node> {
    let mut nodes = [given, learned].concat();
    nodes.sort_by(|a, b| a.address.cmp(&b.address));
    nodes.dedup_by(|a, b| a.address == b.address);
    nodes
}
