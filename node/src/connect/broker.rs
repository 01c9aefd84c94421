//! One connection to an MQTT broker.

use std::time::Duration;

use rete_protocol::state::Fault;
use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, MqttOptions, Outgoing,
    Packet, TlsConfiguration, Transport,
};

use super::address::Broker;
use super::{PASSWORD_VARIABLE, Tls, refused, tls, unreachable};

/// MQTT's own limit. A lower one would end the connection at a large message, each time anew.
const MAX_PACKET: usize = 256 << 20;
/// A broker has no more messages under way than there are packet ids, so acknowledgements never wait.
const MAX_REQUESTS: usize = 1 << 17;

/// It is never reopened, so that what was meant for one connection cannot reach the next.
pub(super) struct Connection {
    pub client: AsyncClient,
    events: Box<EventLoop>,
    /// Whether the broker still had the session.
    pub resumed: bool,
}

/// What a broker keeps while the client is away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    /// Its subscriptions, and their messages.
    Session,
    /// Nothing. What it has kept so far is dropped.
    Nothing,
}

impl Connection {
    pub async fn open(
        broker: &Broker,
        tls: &Tls,
        id: &str,
        keep: Keep,
        keep_alive: Duration,
    ) -> Result<Self, Fault> {
        let mut options = MqttOptions::new(id, &broker.host, broker.port);
        options.set_clean_session(keep == Keep::Nothing).set_keep_alive(keep_alive);
        options.set_manual_acks(true).set_max_packet_size(MAX_PACKET, MAX_PACKET);
        if !broker.user.is_empty() {
            options.set_credentials(&broker.user, broker.password.as_deref().unwrap_or_default());
        }
        if broker.secure {
            let config = tls.for_broker().map_err(refused)?;
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(config)));
        }
        let (client, mut events) = AsyncClient::new(options, MAX_REQUESTS);
        events.network_options.set_tcp_nodelay(true);
        let answer = events.poll().await.map_err(|error| explain(&error, broker))?;
        let resumed = matches!(answer, Event::Incoming(Packet::ConnAck(it)) if it.session_present);
        Ok(Self { client, events: Box::new(events), resumed })
    }

    /// Sends what is queued, until the broker says something. After a failure it must be dropped.
    pub async fn next(&mut self) -> Result<Packet, Fault> {
        loop {
            let event = self.events.poll().await;
            let lost = |error| unreachable(format!("the connection was lost: {error}"));
            if let Event::Incoming(packet) = event.map_err(lost)? {
                return Ok(packet);
            }
        }
    }

    /// Sends what is queued, and says goodbye.
    pub async fn close(mut self) {
        _ = self.client.try_disconnect();
        while self.events.poll().await.is_ok_and(|it| it != Event::Outgoing(Outgoing::Disconnect)) {
        }
    }
}

fn explain(error: &ConnectionError, broker: &Broker) -> Fault {
    use ConnectReturnCode::{BadUserNamePassword, NotAuthorized, ServiceUnavailable};
    match error {
        ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => {
            refused(format!(
                "the broker refuses these credentials; write USER:PASSWORD@HOST, or USER@HOST and set {PASSWORD_VARIABLE}"
            ))
        }
        ConnectionError::ConnectionRefused(ServiceUnavailable) => {
            unreachable("the broker is unavailable")
        }
        ConnectionError::ConnectionRefused(code) => {
            refused(format!("the broker refuses the connection: {code:?}"))
        }
        ConnectionError::Tls(rumqttc::TlsError::Io(cause))
            if cause.kind() == std::io::ErrorKind::InvalidData =>
        {
            refused(format!("TLS failed: {cause}; {}", tls::REMEDY))
        }
        ConnectionError::Io(cause) => unreachable(format!("cannot connect: {cause}")),
        ConnectionError::NetworkTimeout => unreachable("cannot connect: no answer"),
        _ if broker.secure => unreachable(format!(
            "no MQTT broker answers: {error}; if this port is not for TLS, write mqtt://, and if it asks for a certificate, give --tls-cert"
        )),
        _ => unreachable(format!(
            "no MQTT broker answers: {error}; if this port is for TLS, write mqtts://"
        )),
    }
}
