//! Publishes with confirms, and finds out what became of each message. What goes wrong with one message
//! is that message's fate, and changes no other's.

use std::collections::HashMap;

use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Connection};

use super::envelope::Envelope;
use super::rehearsal::{Access, Rehearsal, is_refusal};
use super::scout::{self, Scout};
use super::settings::Settings;
use super::{Result, delay, frames, socket, topology};

/// What the relay is to do with its copy of a message.
pub enum Fate {
    /// The broker has it, at the target or as a dead letter.
    Done,
    Retry(String),
    /// It cannot be published even as a dead letter.
    Unsendable(String),
}

/// What the broker did with one publication.
#[derive(Clone, PartialEq)]
enum Reply {
    /// It was not published, or its confirm was lost.
    Unknown,
    Taken,
    /// A queue is full, or the broker failed. It may take the message later.
    Declined,
    Unroutable,
    Refused(String),
}

/// A message with the properties that it is to be published with.
struct Draft<'a> {
    envelope: &'a Envelope,
    properties: BasicProperties,
    /// It is published by itself, because it may close the channel and lose the others' confirms.
    alone: bool,
    reply: Reply,
}

pub struct Publisher<'a> {
    settings: &'a Settings,
    connection: &'a Connection,
    rehearsal: Rehearsal<'a>,
    scout: Scout<'a>,
    channel: Option<Channel>,
    /// The last error that was no message's fault.
    failure: Option<lapin::Error>,
}

impl<'a> Publisher<'a> {
    pub fn new(settings: &'a Settings, connection: &'a Connection) -> Self {
        let rehearsal = Rehearsal::new(connection, &settings.target);
        Self {
            settings,
            connection,
            rehearsal,
            scout: Scout::new(settings),
            channel: None,
            failure: None,
        }
    }

    /// Returns the error if the connection or the target exchange failed in the last `forward`.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Publishes to the target in order, and dead-letters what it will never take. Returns a fate for each.
    pub async fn forward(&mut self, envelopes: &[&Envelope]) -> Vec<Fate> {
        let mut drafts = Vec::from_iter(envelopes.iter().map(|it| self.draft_for_target(it)));
        self.rehearse(&mut drafts).await;
        self.failure = self.publish(&self.settings.target, &mut drafts).await.err();

        let (mut fates, mut indices, mut letters) = (Vec::new(), Vec::new(), Vec::new());
        for Draft { envelope, reply, .. } in &drafts {
            fates.push(match reply {
                Reply::Taken => Fate::Done,
                Reply::Unroutable | Reply::Refused(_) => {
                    indices.push(fates.len());
                    letters.push((*envelope, reply.cause()));
                    Fate::Retry(reply.cause().into())
                }
                Reply::Unknown | Reply::Declined => Fate::Retry(reply.cause().into()),
            });
        }
        for (index, fate) in indices.into_iter().zip(self.dead_letter(&letters).await) {
            fates[index] = fate;
        }
        fates
    }

    /// Publishes each message as a dead letter with its reason. Returns a fate for each.
    pub async fn dead_letter(&mut self, letters: &[(&Envelope, &str)]) -> Vec<Fate> {
        let (dead, frame_max) = (&self.settings.dead, socket::frame_max(self.connection));
        let mut drafts = Vec::from_iter(letters.iter().map(|&(envelope, reason)| {
            self.draft(envelope, envelope.dead_letter_properties(reason, frame_max))
        }));
        let failed = self.publish(dead, &mut drafts).await.is_err();
        if failed || drafts.iter().any(|draft| draft.reply == Reply::Unroutable) {
            // Someone may have deleted the exchange or its queue. The next attempt will tell.
            let _ = topology::declare_dead(self.settings, self.connection).await;
        }
        Vec::from_iter(letters.iter().zip(drafts).map(|(&(envelope, reason), draft)| {
            let cause = || format!("{reason}; and as a dead letter: {}", draft.reply.cause());
            match draft.reply {
                Reply::Taken => {
                    let key = envelope.routing_key.as_str();
                    log!("dead-lettered a message for {key:?}: {reason:?}");
                    Fate::Done
                }
                Reply::Refused(_) => Fate::Unsendable(cause()),
                _ => Fate::Retry(cause()),
            }
        }))
    }

    fn draft_for_target<'e>(&self, envelope: &'e Envelope) -> Draft<'e> {
        let properties = envelope.properties.clone();
        match frames::flaw(&properties).map_or_else(|| delay::read(&properties), Err) {
            Ok(delay) if self.settings.negate_delay && !delay.is_zero() => {
                self.draft(envelope, delay::negate(properties, delay))
            }
            Ok(_) => self.draft(envelope, properties),
            Err(why) => Draft { reply: Reply::Refused(why), ..self.draft(envelope, properties) },
        }
    }

    /// Refuses properties that overflow a frame, because to send them would end the connection.
    fn draft<'e>(&self, envelope: &'e Envelope, properties: BasicProperties) -> Draft<'e> {
        let frame_max = socket::frame_max(self.connection);
        let reply = if frames::header_len(&properties) > frame_max {
            Reply::Refused(format!("its properties do not fit in a frame of {frame_max} bytes"))
        } else {
            Reply::Unknown
        };
        Draft { envelope, properties, alone: false, reply }
    }

    async fn rehearse(&mut self, drafts: &mut [Draft<'_>]) {
        let fatal = self.scout.fatal(drafts.iter().map(|it| Access::of(it.envelope))).await;
        for draft in drafts.iter_mut().filter(|it| fatal.contains(&Access::of(it.envelope))) {
            draft.reply = Reply::Refused(scout::CAUSE.into());
        }
        let open = Vec::from_iter(drafts.iter_mut().filter(|it| it.reply == Reply::Unknown));
        let failures = match open.len() {
            0 | 1 => HashMap::new(),
            _ => {
                self.rehearsal
                    .failures(open.iter().map(|it| Access::of(it.envelope)).collect())
                    .await
            }
        };
        for draft in open {
            match failures.get(&Access::of(draft.envelope)) {
                Some(error) if is_refusal(error) => {
                    draft.reply = Reply::Refused(error.to_string());
                }
                // It may be a refusal too: lapin gives no cause to a call on a channel that is closed.
                Some(_) => draft.alone = true,
                None => {}
            }
        }
    }

    /// Publishes each draft that has no reply yet. After an error, the replies so far are kept.
    async fn publish(&mut self, to: &ShortString, drafts: &mut [Draft<'_>]) -> lapin::Result<()> {
        let mut open = Vec::from_iter(drafts.iter_mut().filter(|it| it.reply == Reply::Unknown));
        for group in open.chunk_by_mut(|a, b| !a.alone && !b.alone) {
            self.publish_group(to, group).await?;
            // A refusal that no rehearsal foresaw has cost these their confirms.
            for draft in group.iter_mut().filter(|draft| draft.reply == Reply::Unknown) {
                self.publish_group(to, &mut [draft]).await?;
            }
        }
        Ok(())
    }

    async fn publish_group(
        &mut self,
        exchange: &ShortString,
        group: &mut [&mut Draft<'_>],
    ) -> lapin::Result<()> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => {
                let channel = self.connection.create_channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                channel
            }
        };
        match (confirm_all(&channel, exchange, group).await, group) {
            (Ok(()), _) => self.channel = Some(channel),
            (Err(error), _) if !is_refusal(&error) => return Err(error),
            (Err(error), [only]) => only.reply = Reply::Refused(error.to_string()),
            (Err(_), _) => {}
        }
        Ok(())
    }
}

impl Reply {
    fn cause(&self) -> &str {
        match self {
            Self::Unknown => "the broker did not confirm it",
            Self::Taken => "the broker took it",
            Self::Declined => "the broker declined it",
            Self::Unroutable => "no queue is bound for it (NO_ROUTE)",
            Self::Refused(reason) => reason,
        }
    }
}

async fn confirm_all(
    channel: &Channel,
    exchange: &ShortString,
    group: &mut [&mut Draft<'_>],
) -> lapin::Result<()> {
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let mut pending = Vec::new();
    let publish_all = async {
        for Draft { envelope, properties, .. } in group.iter() {
            let (exchange, key) = (exchange.clone(), envelope.routing_key.clone());
            let publish =
                channel.basic_publish(exchange, key, options, &envelope.body, properties.clone());
            pending.push(publish.await?);
        }
        Ok(())
    };
    let (mut result, mut returns) = (publish_all.await, Vec::new());
    for (draft, confirm) in group.iter_mut().zip(pending) {
        match confirm.await {
            Ok(confirmed) => {
                draft.reply = if confirmed.is_ack() { Reply::Taken } else { Reply::Declined };
                returns.extend(confirmed.take_message());
            }
            // If the channel was closed meanwhile, it is the pending confirms that know why.
            Err(error) => result = Err(error),
        }
    }
    returns.iter().for_each(|returned| mark_unroutable(group, returned));
    result
}

/// lapin hands a returned message to whichever confirm comes next, which need not be its own. So
/// returns are matched by content; messages that are equal share a fate anyway.
fn mark_unroutable(group: &mut [&mut Draft<'_>], returned: &BasicReturnMessage) {
    let mut alike = Vec::from_iter(group.iter_mut().filter(|draft| {
        let Envelope { routing_key, body, .. } = draft.envelope;
        matches!(draft.reply, Reply::Taken | Reply::Unknown)
            && (routing_key, body) == (&returned.routing_key, &returned.data)
    }));
    let properties = frames::encode(&returned.properties).ok();
    let equal = alike.iter().position(|it| frames::encode(&it.properties).ok() == properties);
    match equal.or((alike.len() == 1).then_some(0)) {
        Some(index) => alike[index].reply = Reply::Unroutable,
        // The broker has changed the properties. To repeat these is better than to lose one.
        None => alike.iter_mut().for_each(|draft| draft.reply = Reply::Unknown),
    }
}
