//! What an accepted connection says: its greeting, and on the scheduler a member's control messages.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;

use super::denial::Denial;
use super::doorstep::FIRST_CALLER;
use super::reception::{FIRST_LISTENER, Standing};
use super::{Office, State};
use crate::base::sys::Ready;
use crate::postoffice::TURN;
use crate::postoffice::state::Connection;
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::van::connect::channel::{GREETING_BYTES, alien_of};
use crate::wire::control::{Answer, Greeting};

/// The longest message of a member: its report, or a failure's cause.
const MEMBER_MESSAGE_BYTES: usize = 16 << 20;

/// Why a control connection ended, with its other end as "it".
pub(super) fn loss_of(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::UnexpectedEof => CLOSED_WITHOUT_GOODBYE.into(),
        ErrorKind::ConnectionReset => "its connection was reset without a goodbye".into(),
        ErrorKind::InvalidData => cause.to_string(),
        _ => format!("its connection failed ({cause})"),
    }
}

impl Office {
    pub(super) fn receive_visitors(
        self: &Arc<Self>,
        state: &mut State,
        Ready { token, writable, .. }: Ready,
    ) {
        let (reception, poller, log) = (&mut state.way.reception, &self.poller, &self.router.log);
        match token {
            FIRST_LISTENER.. => return reception.accept(poller, token, self.now(), log),
            FIRST_CALLER.. => return reception.hear_caller(poller, token, self.now(), log),
            _ => {}
        }
        let Some(visitor) = reception.visitors.get_mut(&token) else { return };
        if writable {
            visitor.channel.flush();
            visitor.channel.watch_room(poller, token);
        }
        match visitor.standing {
            Standing::Member => self.hear_member(state, token),
            Standing::Stranger | Standing::Guest | Standing::Flow(_) => {
                if let Err(denial) = self.hear_greeting(state, token) {
                    state.way.reception.turn_away(poller, token, denial, self.now(), log);
                }
            }
            Standing::Early(_) => {}
        }
    }

    fn hear_greeting(self: &Arc<Self>, state: &mut State, connection: Connection) -> Result<(), Denial> {
        let (reception, poller, now) = (&mut state.way.reception, &self.poller, self.now());
        let visitor = reception.visitors.get_mut(&connection).expect("it was just seen");
        let greeting = match visitor.channel.receive(GREETING_BYTES) {
            Ok(None) => return Ok(()),
            // Whoever asks faster than it reads would make the answers pile up.
            Ok(Some(_)) if visitor.channel.has_output() => return Err(Denial::Malformed),
            Ok(Some(greeting)) => greeting,
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                return Err(alien_of(&cause).map_or(Denial::Malformed, Denial::Alien));
            }
            Err(_) if matches!(visitor.standing, Standing::Guest | Standing::Flow(_)) => {
                reception.remove(poller, connection);
                return Ok(());
            }
            Err(_) => return Err(Denial::HungUp { is_mid_greeting: !visitor.channel.is_between_messages() }),
        };
        (visitor.standing, visitor.since) = (Standing::Guest, now);
        match (greeting, &mut state.scheduler) {
            (Greeting::Knock(_) | Greeting::Proof(_), _) => return Err(Denial::HasToken),
            (Greeting::Verdict(_), _) => return Err(Denial::Malformed),
            (Greeting::Echo(bytes), _) => reception.send(poller, connection, &Answer::Echo(bytes)),
            (Greeting::Flow(id), _) => {
                visitor.standing = Standing::Flow(id);
                reception.send(poller, connection, &Answer::Kept);
            }
            (Greeting::Link(request), _) => {
                poller.remove(visitor.channel.as_fd());
                visitor.standing = Standing::Early(request);
                self.accept_links(state);
            }
            (_, None) => return Err(Denial::NoScheduler(self.config.role)),
            (Greeting::Status, Some(scheduler)) => scheduler.inspect(connection, now),
            (Greeting::Join(join), Some(scheduler)) => {
                self.router.log.verbose(1, format_args!("a {} ({}) asks to join", join.role, join.process));
                visitor.standing = Standing::Member;
                if let Some((local, _)) = visitor.channel.addresses() {
                    scheduler.note_own_address(local.ip());
                }
                scheduler.join(connection, join, visitor.origin.map(|origin| origin.ip()), now);
            }
            (Greeting::Rejoin { job, key }, Some(scheduler)) => {
                visitor.standing = Standing::Member;
                scheduler.rejoin(connection, job, key, now);
            }
        }
        Ok(())
    }

    fn hear_member(&self, state: &mut State, connection: Connection) {
        let (Some(scheduler), Some(visitor)) =
            (&mut state.scheduler, state.way.reception.visitors.get_mut(&connection))
        else {
            return;
        };
        for _ in 0..TURN {
            match visitor.channel.receive(MEMBER_MESSAGE_BYTES) {
                Ok(None) => return,
                Ok(Some(control_message)) => {
                    scheduler.receive(connection, control_message, self.now());
                    continue;
                }
                Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                    scheduler.expel(connection, &loss_of(&cause), self.now())
                }
                Err(cause) => scheduler.lose(connection, &loss_of(&cause), self.now()),
            }
            state.way.reception.remove(&self.poller, connection);
            return;
        }
    }
}
