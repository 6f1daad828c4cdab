use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use rustls::CertificateError::{Other, UnknownIssuer};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;

use super::{Address, Failure};

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub(super) async fn connect(
    address: &Address,
    tls: Option<&TlsConnector>,
    deadline: Instant,
) -> Result<Box<dyn Socket>, Failure> {
    let host = address.host();
    // Half the time at most, so that a slow resolver cannot make the server look slow.
    let patience = deadline.saturating_duration_since(Instant::now()) / 2;
    let found: Vec<SocketAddr> =
        match timeout(patience, lookup_host((host.as_str(), address.port()))).await {
            Ok(Ok(found)) => found.collect(),
            Ok(Err(error)) => return Err(Failure::Dns(error.to_string())),
            Err(_) => return Err(Failure::Dns("the lookup timed out".into())),
        };
    let socket = first_to_answer(&found, deadline).await?;
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else {
        return Ok(Box::new(socket));
    };
    let name = ServerName::try_from(host).map_err(|error| Failure::Tls(error.to_string()))?;
    // Boxed, to keep a handshake's kilobytes out of every plain request.
    match timeout_at(deadline, Box::pin(tls.connect(name, socket))).await {
        Ok(Ok(socket)) => Ok(Box::new(socket)),
        Ok(Err(error)) => Err(failure(&error)),
        Err(_) => Err(Failure::ConnectTimeout),
    }
}

async fn first_to_answer(
    addresses: &[SocketAddr],
    deadline: Instant,
) -> Result<TcpStream, Failure> {
    let mut worst = None;
    for (tried, address) in addresses.iter().enumerate() {
        let share =
            deadline.saturating_duration_since(Instant::now()) / (addresses.len() - tried) as u32;
        let failed = match timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => failure(&error),
            Err(_) => Failure::ConnectTimeout,
        };
        // That we have no IPv6 says less than what the IPv4 address answered.
        if worst.is_none() || !matches!(failed, Failure::Local(_)) {
            worst = Some(failed);
        }
    }
    Err(worst.unwrap_or_else(|| Failure::Dns("it has no address".into())))
}

/// Only errors that the far end is known to cause are put down to it.
pub(super) fn failure(error: &io::Error) -> Failure {
    if let Some(error) = error
        .get_ref()
        .and_then(|inner| inner.downcast_ref::<rustls::Error>())
    {
        return Failure::Tls(match error {
            rustls::Error::InvalidCertificate(Other(_) | UnknownIssuer) => {
                "its certificate is not trusted".into()
            }
            rustls::Error::InvalidMessage(_) => "the reply is not TLS; try http://".into(),
            error => error.to_string(),
        });
    }
    match error.kind() {
        ErrorKind::ConnectionRefused => Failure::Refused,
        ErrorKind::TimedOut => Failure::ConnectTimeout,
        ErrorKind::HostUnreachable => Failure::Lost("the host is unreachable".into()),
        ErrorKind::ConnectionReset
        | ErrorKind::ConnectionAborted
        | ErrorKind::BrokenPipe
        | ErrorKind::UnexpectedEof => Failure::Lost("the connection was reset".into()),
        _ => Failure::Local(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_our_own_sockets_is_not_the_servers_fault() {
        use rustix::io::Errno;
        for errno in [
            Errno::MFILE,
            Errno::ADDRNOTAVAIL,
            Errno::NETUNREACH,
            Errno::NOBUFS,
            Errno::PERM,
        ] {
            assert!(
                matches!(failure(&errno.into()), Failure::Local(_)),
                "{errno}"
            );
        }
        assert_eq!(failure(&Errno::CONNREFUSED.into()), Failure::Refused);
    }
}
