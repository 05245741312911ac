//! The library's own protocol: a TCP connection to the scheduler, and a [`Van`] of links.

mod denial;
pub(crate) mod descriptors;
mod doorstep;
mod linking;
mod query;
mod reception;
mod relinking;
mod uplink;
mod visitors;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use self::linking::Dials;
use self::reception::Reception;
use self::uplink::UPLINK;
use super::connect::Connector;
use super::connect::channel::Channel;
use super::{LinkTable, ProgressEngine, Van, extra_io_threads};
use crate::backend::Backend;
use crate::backend::listen::{Listeners, Offer, isolation_warning};
use crate::base::config::{Config, Role};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::{Poller, Ready, random};
use crate::customer::{JobView, Router};
use crate::postoffice::state::Output;
use crate::postoffice::{News, Way};
use crate::wire::control::{ControlMessage, Holder, Process, Roster, ToScheduler};

type Office = crate::postoffice::Office<Native>;
type State = crate::postoffice::State<Native>;

pub(crate) struct Native {
    /// By which the scheduler knows this process when it dials again.
    key: u64,
    /// It changes only before the node has asked to join.
    offer: Mutex<Offer>,
    linker: OnceLock<(Arc<Van>, Connector)>,
}

#[derive(Default)]
pub(crate) struct Connections {
    uplink: Option<Channel>,
    /// Where the scheduler was reached.
    root: Option<SocketAddr>,
    is_redialling: bool,
    reception: Reception,
    dials: Dials,
    /// The peers that the scheduler says have left. Their links may have more to deliver.
    departed: Vec<NodeId>,
    is_leaving: bool,
}

impl Office {
    fn van(&self) -> &LinkTable {
        &self.whole_van().links
    }

    fn whole_van(&self) -> &Van {
        &self.way.linker.get().expect("it comes before the wiring").0
    }

    fn connector(&self) -> &Connector {
        &self.way.linker.get().expect("it comes before the wiring").1
    }

    /// This process with its addresses, now that it has reached the scheduler at `root` from `local`.
    fn addressed_process(&self, state: &mut State, local: IpAddr, root: IpAddr) -> io::Result<Process> {
        let (config, log, mut offer) = (&self.config, &self.router.log, self.way.offer.lock());
        if offer.unconfined_root(config).is_some() {
            state.way.reception = Reception::default();
            let wide = Listeners::widened(*offer, config, log).map_err(io::Error::other)?;
            state.way.reception = Reception::new(&self.poller, wide.sockets, config)?;
            *offer = wide.offer;
        }
        // A worker dials its servers, so it can do without being reached.
        if config.role == Role::Server
            && let Some(warning) = isolation_warning(config, self.fixed_address, root)
        {
            log.warn(warning);
        }
        Ok(Process {
            address: Some(offer.own_address(local)),
            endpoints: offer.endpoints(local),
            ..self.own_process()
        })
    }
}

impl State {
    fn makes_links(&self) -> bool {
        !self.way.is_leaving && !self.is_stopping
    }
}

impl Way for Native {
    type State = Connections;

    fn open(
        config: &Config,
        fixed_address: Option<IpAddr>,
        router: &Router,
        poller: &Poller,
    ) -> Result<(Self, Connections)> {
        let system = |cause: io::Error| Error::system("start the node", cause);
        let Listeners { sockets, offer } = if config.role == Role::Scheduler {
            Listeners::for_scheduler(config)?
        } else {
            Listeners::open(config, fixed_address, &router.log)?
        };
        let reception = Reception::new(poller, sockets, config).map_err(system)?;
        let way = Self { key: random().map_err(system)?, offer: Mutex::new(offer), linker: OnceLock::new() };
        Ok((way, Connections { reception, ..Connections::default() }))
    }

    fn apply(office: &Arc<Office>) -> Result<()> {
        office.apply()
    }

    fn post(office: &Office, state: &mut State, control_message: ControlMessage<ToScheduler>) {
        if let Some(uplink) = &mut state.way.uplink {
            uplink.send(&control_message);
            uplink.watch_room(&office.poller, UPLINK);
        }
    }

    fn obey(office: &Office, state: &mut State, output: Output) {
        let (reception, poller) = (&mut state.way.reception, &office.poller);
        match output {
            Output::Send(to, answer) => reception.send(poller, to, &answer),
            Output::HangUp(connection) => drop(reception.remove(poller, connection)),
            Output::Rebind { new, member } => reception.rebind(poller, new, member),
        }
    }

    fn hang_up(office: &Office, state: &mut State) {
        office.hang_up(state);
    }

    fn redial(office: &Arc<Office>, state: &mut State) {
        office.redial_scheduler(state);
    }

    fn backend(office: &Office, own: Holder, roster: &Roster) -> Result<Arc<dyn Backend<Router>>> {
        let system = |cause: io::Error| Error::system("set up the links", cause);
        let (config, same_host) = (&office.config, office.way.offer.lock().same_host);
        let ranks = config.num_workers.max(config.num_servers);
        let peers = Arc::new(crate::backend::peers::PeerTable::new(ranks));
        let links = Arc::new(
            LinkTable::new(office.router.memory.clone(), peers, ranks, config.max_message_bytes)
                .map_err(system)?,
        );
        let connector =
            Connector::new(links.clone(), config.clone(), roster.job, own, same_host, office.fixed_address)
                .map_err(system)?;
        if let Some(trace) = &office.trace {
            links.start_trace(trace.clone());
        }
        let van = Van { engine: ProgressEngine::new(links.clone()), links };
        Ok(office.way.linker.get_or_init(|| (Arc::new(van), connector)).0.clone())
    }

    fn link_up(office: &Arc<Office>, state: &mut State, job_view: &JobView) -> Result<()> {
        office.spawn(state, "ps-io", |office| office.whole_van().engine.serve(&*office.router))?;
        office.dial_servers(state, job_view);
        office.accept_links(state);
        let assist =
            |_| office.spawn(state, "ps-crew", |office| office.whole_van().engine.assist(&*office.router));
        if let Err(error) = (0..extra_io_threads(&office.config)).try_for_each(assist) {
            office.router.log.warn(format_args!("going on with fewer I/O threads: {error}"));
        }
        Ok(())
    }

    fn is_settled(&self, peer: NodeId) -> bool {
        self.linker.get().is_some_and(|(van, _)| van.peers(|link| link.is_settled).contains(&peer))
    }

    fn hear(office: &Arc<Office>, state: &mut State, ready: Ready) {
        if ready.token == UPLINK {
            office.hear_scheduler(state, ready.writable);
        } else {
            office.receive_visitors(state, ready);
        }
    }

    fn tick(office: &Office, state: &mut State) {
        state.way.reception.tick(&office.poller, office.now(), &office.router.log);
    }

    fn heed(office: &Arc<Office>, job_view: &JobView, news: News) {
        match news {
            News::Dial { peer, broken } => office.dial_back(job_view, peer, broken),
            News::Left(peer) => office.see_off(peer),
            News::Changed { peer, roster } => office.reseat(job_view, peer, roster),
            News::NeedsLink(peer) => office.act(|state| office.provide_link(state, job_view, peer)),
            News::LinkBroke(peer, broken) => office.mend(peer, broken),
            News::LinkEnded(peer, end) => office.note_end(job_view, peer, end),
        }
    }

    fn stop_linking(office: &Office) {
        office.stop_linking();
    }

    fn close(office: &Office) {
        let way = &mut office.state.lock().way;
        (way.reception, way.uplink) = (Reception::default(), None);
    }
}
