//! Accepts connections, with a limit on their number and on how long one may dawdle.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::Tls;

/// For a handshake, and then for a request's head.
const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_HEAD: usize = 32 << 10;
/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 16_384;

pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<Tls>,
    connections: usize,
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin + 'static, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(LONGEST_HEAD);
    let _ = http
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
        .await;
}

impl Listener {
    /// It may then be served from another thread.
    pub fn bind(address: SocketAddr, tls: Option<Tls>, connections: usize) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self {
            socket: socket.listen(BACKLOG)?.into_std()?,
            tls,
            connections,
        })
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.socket
            .local_addr()
            .is_ok_and(|address| address.ip().is_loopback())
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.socket.local_addr()?
        ))
    }

    pub(crate) async fn serve(mut self, routes: Router) -> io::Result<Infallible> {
        let (listener, places) = (
            TcpListener::from_std(self.socket)?,
            Arc::new(Semaphore::new(self.connections)),
        );
        loop {
            let place = places.clone().acquire_owned().await;
            let Ok((socket, _)) = listener.accept().await else {
                // Out of files, most likely.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let (tls, routes) = (self.tls.as_mut().map(Tls::acceptor), routes.clone());
            tokio::spawn(async move {
                let _place = place;
                match tls {
                    None => Box::pin(converse(socket, routes)).await,
                    Some(tls) => {
                        if let Ok(Ok(socket)) =
                            timeout(PATIENCE, Box::pin(tls.accept(socket))).await
                        {
                            Box::pin(converse(socket, routes)).await;
                        }
                    }
                }
            });
        }
    }
}
