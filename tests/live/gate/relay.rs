//! Stands between the gate and a plain HTTP server, so that a test can step in at any request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use crate::pool::Pool;
use crate::setting;

/// Given each request, `hook` may answer with a status and a body in the server's place. Returns the URL.
pub fn relay(
    server: &str,
    hook: impl Fn(&str) -> Option<(u16, String)> + Send + Sync + 'static,
) -> String {
    let (listener, hook) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(hook));
    let (url, server) = (
        format!("http://{}", listener.local_addr().unwrap()),
        server.replace("http://", ""),
    );
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, hook) = (server.clone(), hook.clone());
            thread::spawn(move || pass_on(client, &server, &*hook));
        }
    });
    url
}

fn pass_on(
    mut client: TcpStream,
    server: &str,
    hook: &dyn Fn(&str) -> Option<(u16, String)>,
) -> io::Result<()> {
    let (mut reader, mut head, mut body) = (
        BufReader::new(client.try_clone()?),
        String::new(),
        String::new(),
    );
    while reader.read_line(&mut head)? > 2 {}
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    let request = format!("{}\r\nConnection: close\r\n\r\n{body}", head.trim_end());
    if let Some((status, body)) = hook(&request) {
        return write!(
            client,
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
    }
    let mut upstream = TcpStream::connect(server)?;
    upstream.write_all(request.as_bytes())?;
    io::copy(&mut upstream, &mut client).map(drop)
}

impl Pool {
    pub fn with_api_relay(
        self,
        hook: impl Fn(&str) -> Option<(u16, String)> + Send + Sync + 'static,
    ) -> Self {
        let url = relay(&setting("API"), hook);
        let config = format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\nclusters: [{{name: a, cluster: {{server: '{url}'}}}}]"
        );
        self.sandbox.write("relay.conf", config);
        self.env("KUBECONFIG", "relay.conf")
    }
}
