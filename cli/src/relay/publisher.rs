//! Publishes with confirms, and finds out what became of each message.

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::ShortString;
use lapin::{Channel, Confirmation, Connection, ErrorKind};

use super::Result;
use super::envelope::Envelope;
use super::settings::Settings;

/// What the broker did with a message.
#[derive(Clone, PartialEq)]
enum Verdict {
    Taken,
    /// A queue is full, or the broker failed. It may take the message later.
    Declined,
    /// It will never take the message, for this reason.
    Refused(String),
}

pub struct Publisher<'a> {
    settings: &'a Settings,
    connection: &'a Connection,
    channel: Channel,
}

impl<'a> Publisher<'a> {
    pub async fn new(settings: &'a Settings, connection: &'a Connection) -> Result<Self> {
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { settings, connection, channel })
    }

    /// Publishes to the target in order, and dead-letters what it refuses. Says of each message whether
    /// the broker now has it; if not, it is worth another try.
    pub async fn forward(&mut self, envelopes: &[&Envelope]) -> Result<Vec<bool>> {
        let (target, mut verdicts) = (&self.settings.target, Vec::new());
        // A message that names a user is likely to be refused, so it goes alone.
        let anonymous = |envelope: &Envelope| envelope.properties.user_id().is_none();
        for group in envelopes.chunk_by(|a, b| anonymous(a) && anonymous(b)) {
            if let Some(all) = self.publish(target, group).await? {
                verdicts.extend(all);
                continue;
            }
            // Find the one that is to blame, at the price of repeating those before it.
            for envelope in group {
                verdicts.extend(self.publish(target, &[envelope]).await?.ok_or("no verdict")?);
            }
        }
        let mut done = Vec::new();
        for (envelope, verdict) in envelopes.iter().zip(verdicts) {
            if let Verdict::Refused(reason) = &verdict {
                self.dead_letter(envelope, reason).await?;
            }
            done.push(verdict != Verdict::Declined);
        }
        Ok(done)
    }

    pub async fn dead_letter(&mut self, envelope: &Envelope, reason: &str) -> Result<()> {
        let (dead, key) = (&self.settings.dead, envelope.routing_key.as_str());
        match self.publish(dead, &[&envelope.dead_letter(reason)]).await?.as_deref() {
            Some([Verdict::Taken]) => eprintln!("dead-lettered a message for {key:?}: {reason}"),
            Some([Verdict::Refused(why)]) => Err(format!("{dead} refuses a dead letter: {why}"))?,
            _ => Err(format!("{dead} declines a dead letter"))?,
        }
        Ok(())
    }

    /// A verdict for each, or `None` if one of several was refused and there is no telling which.
    async fn publish(
        &mut self,
        exchange: &ShortString,
        group: &[&Envelope],
    ) -> Result<Option<Vec<Verdict>>> {
        match self.confirm_all(exchange, group).await {
            Ok(confirmations) => Ok(judge(group, confirmations)),
            Err(error) if is_refusal(&error) => {
                // The broker refuses by closing the channel.
                *self = Self::new(self.settings, self.connection).await?;
                Ok((group.len() == 1).then(|| vec![Verdict::Refused(error.to_string())]))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn confirm_all(
        &self,
        exchange: &ShortString,
        group: &[&Envelope],
    ) -> lapin::Result<Vec<Confirmation>> {
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let mut pending = Vec::new();
        let publish_all = async {
            for Envelope { routing_key, properties, body } in group {
                let (exchange, key) = (exchange.clone(), routing_key.clone());
                let publish =
                    self.channel.basic_publish(exchange, key, options, body, properties.clone());
                pending.push(publish.await?);
            }
            Ok(())
        };
        let published: lapin::Result<()> = publish_all.await;
        // If the channel was closed meanwhile, it is the pending confirms that know why.
        let mut confirmations = Vec::new();
        for confirm in pending {
            confirmations.push(confirm.await?);
        }
        published.map(|()| confirmations)
    }
}

/// lapin hands a returned message to whichever confirm comes next, which need not be its own. So
/// returns are matched by content; messages that are equal share a fate anyway.
fn judge(group: &[&Envelope], confirmations: Vec<Confirmation>) -> Option<Vec<Verdict>> {
    let verdict = |it: &Confirmation| if it.is_ack() { Verdict::Taken } else { Verdict::Declined };
    let mut verdicts = Vec::from_iter(confirmations.iter().map(verdict));
    for returned in confirmations.into_iter().filter_map(Confirmation::take_message) {
        let reason = format!("no queue is bound for it ({})", returned.reply_text);
        let returned = Envelope::from(returned.delivery);
        let index = (0..group.len()).find(|&index| {
            group.len() == 1 || verdicts[index] == Verdict::Taken && *group[index] == returned
        })?;
        verdicts[index] = Verdict::Refused(reason);
    }
    Some(verdicts)
}

fn is_refusal(error: &lapin::Error) -> bool {
    use AMQPSoftError::{ACCESSREFUSED, PRECONDITIONFAILED};
    let ErrorKind::ProtocolError(error) = error.kind() else { return false };
    matches!(error.kind(), AMQPErrorKind::Soft(ACCESSREFUSED | PRECONDITIONFAILED))
}
