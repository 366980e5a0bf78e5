//! One short try at the trips of several queues. Those for one server are sent together, and share one wait
//! for replicas. Whatever goes wrong is left to the queue's repeat, which finds the memo if the trip has run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::bundle::Bundle;
use super::client::Client;
use super::fault::Fault;
use super::link::{Link, ScriptReply};
use super::pool::Loan;
use super::request;
use super::route::Primary;
use crate::queue::store::dispatch::Part;
use crate::queue::store::server::trips;

/// The longest that one server can hold up the queues on another.
const TIME_LIMIT: Duration = Duration::from_millis(250);

type Members<'a, 'b> = Vec<&'a mut Part<'b, Client>>;

pub(super) fn try_once(link: &Link, parts: &mut [Part<'_, Client>], deadline: Instant) {
    // The repeats must have time too.
    let limit = TIME_LIMIT.min(deadline.saturating_duration_since(Instant::now()) / 2);
    // In order of address, so that no two rounds each hold a connection that the other waits for.
    let mut servers = BTreeMap::<_, (Primary, Members<'_, '_>)>::new();
    for part in parts {
        part.queue.begin_trip();
        let is_one_trip = trips::next_trip(part.steps, request::work).len() == part.steps.len();
        if let Some(primary) = link.route.recall(&part.queue.bearing).filter(|_| is_one_trip) {
            servers
                .entry(primary.node.address.clone())
                .or_insert((primary, Vec::new()))
                .1
                .push(part);
        }
    }

    let send = |(primary, members)| {
        let loan = send(link, &primary, &members, Instant::now() + limit);
        (primary, members, loan)
    };
    for (primary, mut members, loan) in Vec::from_iter(servers.into_values().map(send)) {
        let received = loan.and_then(|loan| {
            loan.spend(|loan| receive(link, loan, &primary, &mut members, Instant::now() + limit))
        });
        if let Err(fault) = received {
            members.iter_mut().for_each(|part| link.learn_from(&fault, &mut part.queue.bearing));
        }
    }
}

fn send<'a>(
    link: &'a Link,
    primary: &Primary,
    members: &Members<'_, '_>,
    deadline: Instant,
) -> Result<Loan<'a>, Fault> {
    let commands = members.iter().map(|part| part.queue.command(&Bundle::all(part.steps)));
    let commands = Vec::from_iter(commands).concat();
    let mut loan = link.pool.lend(primary, members[0].queue.bearing.slot, deadline)?;
    loan.session.connection.send(&commands, deadline)?;
    Ok(loan)
}

fn receive(
    link: &Link,
    loan: &mut Loan<'_>,
    primary: &Primary,
    members: &mut Members<'_, '_>,
    deadline: Instant,
) -> Result<(), Fault> {
    let answer = |part: &mut Part<'_, Client>, value| {
        let from = primary.node.clone();
        let reply = ScriptReply { value, from, unconfirmed: None, was_repeated: false };
        part.answers = part.queue.read(part.steps, &Bundle::all(part.steps), reply).ok();
    };
    let (mut unconfirmed, mut want) = (Vec::new(), 0);
    for part in members {
        match loan.session.receive(deadline) {
            Ok(mut value) => match link.confirmations(&mut value) {
                0 => answer(part, value),
                replicas => {
                    want = replicas;
                    unconfirmed.push((part, value));
                }
            },
            Err(fault) if fault.code().is_some() => {
                link.learn_from(&fault, &mut part.queue.bearing)
            }
            Err(fault) => return Err(fault),
        }
    }
    if want > 0 {
        loan.replicas.confirm(want, &mut loan.session, deadline)?;
    }
    unconfirmed.into_iter().for_each(|(part, value)| answer(part, value));
    Ok(())
}
