//! Groups, chains and limits.
//!
//! A claim *parks* a due message that must wait: it leaves the due order, and is not looked at again until
//! its chain or its group calls it. A chain calls its first message whenever that changes. A group's *gate*
//! has a turn among the others, and is served one message in each.

use std::collections::VecDeque;
use std::sync::Arc;

use super::book::{Gate, Line};
use super::{Engine, Head, Records};
use crate::queue::rules::gate::Allowance;
use crate::queue::rules::life::{Life, Marks};
use crate::queue::store::{Look, News, SLICE, Scope, Target};
use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{GroupInfo, Limit, MAX_BATCH, MAX_STEP_BYTES, MessageId, Ties};

/// The most gates that one step looks over.
const GATE_SLICE: usize = 256;

/// What is left for one claim to do.
struct Budget {
    bytes: usize,
    parks: usize,
    pass_overs: usize,
}

fn place_in_chain(life: &Life) -> Millis {
    if life.marks.has(Marks::HAS_TURN) { 0 } else { life.due.max(1) }
}

impl<R: Records> Engine<'_, R> {
    /// Keeps a message's chain and group in step with its change from one life to another.
    #[cold]
    pub(super) fn retie(
        &mut self,
        id: MessageId,
        ties: &Ties,
        old: Option<&Life>,
        new: Option<&Life>,
    ) -> Result<(), R::Error> {
        let has =
            |life: Option<&Life>, marks| u64::from(life.is_some_and(|life| life.marks.has(marks)));
        let recount = |count: &mut u64, marks| {
            *count = (*count + has(new, marks)).saturating_sub(has(old, marks))
        };
        let book = self.records.book();
        recount(&mut book.tied, Marks::TIED);
        recount(&mut book.parked, Marks::PARKED);
        recount(&mut book.held, Marks::AT_CHAIN);

        if let Some(name) = &ties.group {
            let parked_at = |life: Option<&Life>| {
                life.filter(|it| it.marks.has(Marks::AT_GROUP)).map(|it| it.due)
            };
            self.records.refile(&Line::Group(name.clone()), id, parked_at(old), parked_at(new))?;
            let is_leased = |life: Option<&Life>| life.is_some_and(|life| life.lease.is_some());
            let now = self.now;
            self.edit_gate(name, |gate, book| {
                recount(&mut gate.members, Marks::TIED);
                recount(&mut gate.parked, Marks::AT_GROUP);
                gate.leases =
                    (gate.leases + u64::from(is_leased(new))).saturating_sub(is_leased(old).into());
                if is_leased(new) && !is_leased(old) {
                    book.last_turn += 1;
                    gate.served = (now.millis(), book.last_turn);
                    gate.pace = Allowance::from(gate.limit(book)).after_delivery(gate.pace, now);
                }
            })?;
        }
        let places = [old, new].map(|life| life.map(place_in_chain));
        let Some(name) = ties.chain.as_ref().filter(|_| places[0] != places[1]) else {
            return Ok(());
        };
        let chain = Line::Chain(name.clone());
        self.records.refile(&chain, id, places[0], places[1])?;
        if old.is_none() || places[1] == Some(0) || self.records.book().parked == 0 {
            return Ok(());
        }
        match self.first_in(&chain)? {
            Some(first) if first.life.marks.has(Marks::AT_CHAIN) => {
                self.update(&first, &first.life, None)
            }
            _ => Ok(()),
        }
    }

    fn edit_gate(
        &mut self,
        name: &Arc<str>,
        edit: impl FnOnce(&mut Gate, &mut super::Book),
    ) -> Result<(), R::Error> {
        let old = self.records.gate(name)?;
        let book = self.records.book();
        let mut gate = old.clone().unwrap_or_else(|| {
            book.last_turn += 1;
            Gate { name: name.clone(), served: (0, book.last_turn), ..Gate::default() }
        });
        edit(&mut gate, book);
        gate.settle(book, self.now.millis());
        let new = Some(gate).filter(|gate| !gate.is_unused() || gate.turn.is_some());
        if new != old {
            new.iter().flat_map(|gate| gate.turn).for_each(|(time, _)| self.news.due_at(time));
            self.records.replace_gate(old.as_ref(), new)?;
        }
        Ok(())
    }

    /// The first live message of a line. A process of an earlier release leaves ended ones behind in it.
    pub(super) fn first_in(&mut self, line: &Line) -> Result<Option<Head>, R::Error> {
        while let Some((time, id)) = self.records.first_in(line)? {
            match self.records.find(&Target::Id(id))? {
                None => self.records.refile(line, id, Some(time), None)?,
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    fn is_first_in_chain(&mut self, head: &Head, ties: &Ties) -> Result<bool, R::Error> {
        let Some(name) = ties.chain.as_ref().filter(|_| !head.life.marks.has(Marks::HAS_TURN))
        else {
            return Ok(true);
        };
        Ok(self
            .records
            .first_in(&Line::Chain(name.clone()))?
            .is_none_or(|(_, first)| first == head.id))
    }

    fn park(&mut self, head: &Head, at: Marks, budget: &mut Budget) -> Result<(), R::Error> {
        budget.parks = budget.parks.saturating_sub(1);
        self.store(
            head,
            &Life { marks: head.life.marks.without(Marks::PARKED).with(at), ..head.life },
            None,
        )
    }

    /// When the whole queue's limit lets another message through.
    pub(super) fn opens_at(&mut self) -> Millis {
        let (leased, book) = (self.records.counts().leased, self.records.book());
        Allowance::from(book.limit).opens_at(leased, book.pace)
    }

    /// The part of a claim that leases, in a queue that has gates. Returns when to look again.
    pub(super) fn claim_through_gates(
        &mut self,
        max: usize,
        look: &mut Look<R::Payload>,
    ) -> Result<Millis, R::Error> {
        let now = self.now.millis();
        let mut budget = Budget { bytes: MAX_STEP_BYTES, parks: MAX_BATCH, pass_overs: SLICE };
        let is_reviewed = self.review_gates()?;
        let (mut due, mut may_have_more) = (VecDeque::new(), true);
        while look.found.len() < max
            && budget.bytes > 0
            && budget.pass_overs > 0
            && self.opens_at() <= now
        {
            if due.is_empty() && may_have_more && budget.parks > 0 {
                // While it parks a backlog, it reads ever more at a time.
                let wanted =
                    (max - look.found.len()).max(MAX_BATCH - budget.parks).min(budget.parks);
                due.extend(self.records.first_due(now, wanted)?);
                may_have_more = !due.is_empty();
            }
            let gate =
                self.first_gate()?.filter(|gate| gate.turn.is_some_and(|(time, _)| time <= now));
            let head = due.front().copied().filter(|_| budget.parks > 0);
            let chosen = match (head, gate) {
                (None, None) => break,
                (None, Some(gate)) => self.serve(&gate, &mut budget)?,
                (Some(head), _) if self.passes_over(&head, look)? => {
                    (budget.pass_overs, may_have_more) = (budget.pass_overs - 1, true);
                    due.pop_front();
                    None
                }
                (Some(head), gate) => match (self.sort(&head, gate.as_ref(), &mut budget)?, gate) {
                    (Sorted::AfterGate, Some(gate)) => self.serve(&gate, &mut budget)?,
                    (Sorted::Parked, _) => due.pop_front().and(None),
                    _ => due.pop_front(),
                },
            };
            if let Some(head) = chosen {
                budget.bytes = budget.bytes.saturating_sub(head.size);
                let record = self.records.read(&head)?;
                look.found.push(self.lease(&head, record)?);
                let book = self.records.book();
                book.pace = Allowance::from(book.limit).after_delivery(book.pace, self.now);
            }
        }
        let turn = self.first_gate()?.and_then(|gate| gate.turn).map_or(NEVER, |(time, _)| time);
        let next = self.records.due_floor()?.min(turn).max(self.opens_at());
        Ok(if is_reviewed { next } else { now })
    }

    pub(super) fn first_gate(&mut self) -> Result<Option<Gate>, R::Error> {
        if self.records.book().queuing == 0 {
            return Ok(None);
        }
        Ok(self.records.gates_in_turn(None, 1)?.pop())
    }

    /// Decides on the first message in the due order. `gate` is the first that could be served.
    fn sort(
        &mut self,
        head: &Head,
        gate: Option<&Gate>,
        budget: &mut Budget,
    ) -> Result<Sorted, R::Error> {
        let ties =
            if head.life.marks.has(Marks::TIED) { self.records.ties(head)? } else { Ties::NONE };
        if !self.is_first_in_chain(head, &ties)? {
            return self.park(head, Marks::AT_CHAIN, budget).map(|()| Sorted::Parked);
        }
        let turn = gate.and_then(|gate| gate.turn);
        let Some(own) = ties.group.map(|name| self.records.gate(&name)).transpose()?.flatten()
        else {
            let book = self.records.book();
            if turn.is_some_and(|(_, number)| number < book.plain_turn) {
                return Ok(Sorted::AfterGate);
            }
            book.last_turn += 1;
            book.plain_turn = book.last_turn;
            return Ok(Sorted::Next);
        };
        // If it was due at its group's last turn, then the groups behind it come first.
        let has_had_turn = own.served.0 >= head.life.due && own.pace.used > 0;
        if own.parked > 0 || has_had_turn || own.opens_at(self.records.book()) > self.now.millis() {
            return self.park(head, Marks::AT_GROUP, budget).map(|()| Sorted::Parked);
        }
        Ok(if turn.is_some_and(|(time, _)| time < head.life.due) {
            Sorted::AfterGate
        } else {
            Sorted::Next
        })
    }

    /// Gives a gate its turn. Returns the message to lease, unless there was other work to do.
    fn serve(&mut self, gate: &Gate, budget: &mut Budget) -> Result<Option<Head>, R::Error> {
        let is_open = gate.parked > 0 && gate.opens_at(self.records.book()) <= self.now.millis();
        let first = if is_open { self.first_in(&Line::Group(gate.name.clone()))? } else { None };
        let Some(head) = first else {
            // Its turn came by an earlier limit, or it is time to forget it.
            self.edit_gate(&gate.name, |gate, _| gate.parked *= u64::from(!is_open))?;
            budget.parks = budget.parks.saturating_sub(1);
            budget.pass_overs -= usize::from(budget.parks == 0);
            return Ok(None);
        };
        let ties = self.records.ties(&head)?;
        if head.life.expires <= self.now.millis() {
            self.ring(head)?;
        } else if !self.is_first_in_chain(&head, &ties)? {
            self.park(&head, Marks::AT_CHAIN, budget)?;
        } else {
            return Ok(Some(head));
        }
        budget.pass_overs -= 1;
        Ok(None)
    }

    /// Lets a slice of the gates learn of a new limit for all. Returns whether that was all.
    pub(super) fn review_gates(&mut self) -> Result<bool, R::Error> {
        let Some(after) = self.records.book().review else { return Ok(true) };
        let gates = self.records.gates_in_turn(Some(after), GATE_SLICE)?;
        gates.iter().try_for_each(|gate| self.edit_gate(&gate.name, |_, _| ()))?;
        let rest = gates.get(GATE_SLICE - 1).and_then(|last| last.turn);
        self.records.book().review = rest;
        Ok(rest.is_none())
    }

    /// Forgets a slice of the groups that had only their pace left.
    pub(super) fn forget_gates(&mut self) -> Result<(), R::Error> {
        let now = self.now.millis();
        let is_over =
            |gate: &Gate| gate.parked == 0 && gate.turn.is_some_and(|(time, _)| time <= now);
        for _ in 0..SLICE {
            let Some(gate) = self.first_gate()?.filter(is_over) else { break };
            self.edit_gate(&gate.name, |_, _| ())?;
        }
        Ok(())
    }

    pub(super) fn set_limit(&mut self, scope: &Scope, limit: Limit) -> Result<(), R::Error> {
        let book = self.records.book();
        match scope {
            Scope::Queue => book.limit = limit,
            Scope::Groups if book.group_limit == limit => {}
            Scope::Groups => (book.group_limit, book.review) = (limit, Some((0, 0))),
            Scope::Group(name) => self.edit_gate(name, |gate, _| gate.limit = limit)?,
        }
        *self.news = News::ANYTHING;
        self.review_gates().map(drop)
    }

    pub(super) fn groups(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<GroupInfo>, bool), R::Error> {
        let (gates, book) = (self.records.gates_by_name(after, limit + 1)?, *self.records.book());
        let info = |gate: &Gate| GroupInfo {
            name: gate.name.to_string(),
            waiting: gate.members.saturating_sub(gate.leases),
            leased: gate.leases,
            limit: gate.limit(&book),
            has_own_limit: !gate.limit.is_none(),
        };
        Ok((gates.iter().take(limit).map(info).collect(), gates.len() > limit))
    }
}

enum Sorted {
    /// It is the next to be leased.
    Next,
    AfterGate,
    Parked,
}
