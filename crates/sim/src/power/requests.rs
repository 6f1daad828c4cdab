//! The request log that goes with a trace.

use super::{Scenario, timestamp};

impl Scenario {
    /// As nginx writes it: the timers' pings, the real requests, and two timers of two minutes that
    /// touch no GPU. Addresses are from the ranges kept for documentation.
    pub fn request_log(&self) -> String {
        let events = self.events();
        let mut lines: Vec<(f64, String, &str, usize, &str)> = Vec::new();
        let completion = "POST /v1/chat/completions";
        for (number, (timer, starts)) in self.timers.iter().zip(&events.pulses).enumerate() {
            let client = format!("192.0.2.{}", 10 + number);
            lines.extend(starts.iter().map(|start| {
                (
                    start + timer.computing,
                    client.clone(),
                    completion,
                    412,
                    "curl/8.5.0",
                )
            }));
        }
        for (number, request) in events.requests.iter().enumerate() {
            let client = format!("198.51.100.{}", 20 + number % 3);
            lines.push((
                request.end,
                client,
                completion,
                900 + number * 137 % 4000,
                "OpenAI/Python 1.59.0",
            ));
        }
        for (offset, client, route, agent) in [
            (7.0, "192.0.2.30", "GET /metrics", "Prometheus/2.42.0"),
            (
                49.0,
                "192.0.2.31",
                "GET /v1/models",
                "python-requests/2.32.3",
            ),
        ] {
            let times = (0..)
                .map(|cycle| offset + f64::from(cycle) * 120.0)
                .take_while(|time| *time < self.length);
            lines.extend(times.map(|time| (time, client.to_owned(), route, 230, agent)));
        }
        lines.sort_by(|a, b| a.0.total_cmp(&b.0));
        String::from_iter(lines.iter().map(|(time, client, route, bytes, agent)| {
            let time = timestamp(*time).strftime("%d/%b/%Y:%H:%M:%S +0000");
            format!("{client} - - [{time}] \"{route} HTTP/1.1\" 200 {bytes} \"-\" \"{agent}\"\n")
        }))
    }
}
