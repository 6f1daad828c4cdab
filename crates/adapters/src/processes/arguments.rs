//! What a process's arguments say: whether it is a server for a port, and its idle timer.

use std::time::Duration;

use wattchdog_control::evidence::IdleTimer;

/// Each engine's program or Python module, and the port that it takes when it is given none.
const USUAL_PORTS: &[(&str, u16)] = &[
    ("vllm", 8000),
    ("vllm.entrypoints.openai.api_server", 8000),
    ("sglang", 30000),
    ("sglang.launch_server", 30000),
    ("llama-server", 8080),
    ("text-generation-launcher", 3000),
    ("tritonserver", 8000),
];
/// An interpreter and its options may come before the program.
const PROGRAM_WITHIN: usize = 4;
/// Their arguments name a server's port, and they are not that server.
const CLIENTS: &[&str] = &[
    "wattchdog",
    "curl",
    "wget",
    "nc",
    "grep",
    "lsof",
    "ss",
    "watch",
    "tail",
    "sleep",
];

/// A script that is given to `sh -c` is one argument.
fn words(arguments: &[String]) -> Vec<&str> {
    let words = arguments
        .iter()
        .flat_map(|argument| argument.split_whitespace());
    words
        .map(|word| word.trim_matches(['"', '\'', ';', '&', ')']))
        .collect()
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn is_port_flag(word: &str) -> bool {
    word == "-p" || word.to_ascii_lowercase().ends_with("port")
}

/// The HTTP port that an engine was given. It is known by its program's name.
pub fn engine_ports(arguments: &[String]) -> Vec<u16> {
    let is_engine = |word: &&str| USUAL_PORTS.iter().any(|(name, _)| *name == program(word));
    let words = words(arguments);
    if !words.iter().take(PROGRAM_WITHIN).any(is_engine) {
        return Vec::new();
    }
    // Its other ports, such as `--nccl-port`, speak no HTTP.
    let given = words.windows(2).filter_map(|pair| {
        let (flag, value) = pair[1].split_once('=').unwrap_or((pair[0], pair[1]));
        value
            .parse()
            .ok()
            .filter(|_| ["--port", "--http-port"].contains(&flag))
    });
    given.collect()
}

/// The ports that it may be a server for. One that is wrongly among them only puts a restore off.
pub fn ports(arguments: &[String]) -> Vec<u16> {
    let words = words(arguments);
    let is_client = words
        .first()
        .is_none_or(|first| CLIENTS.contains(&program(first)))
        || words
            .iter()
            .take(PROGRAM_WITHIN)
            .any(|word| word.contains("bench"));
    if is_client {
        return Vec::new();
    }
    let calls_client = words.iter().any(|word| CLIENTS.contains(&program(word)));
    let mut ports = Vec::new();
    for pair in words.windows(2) {
        let (flag, value) = pair[1].split_once('=').unwrap_or((pair[0], pair[1]));
        // As in `--bind 0.0.0.0:8000` and `serve.py 8000`, which a client in a script could have too.
        let could_be_port = !calls_client && (value.contains(':') || !flag.starts_with('-'));
        if is_port_flag(flag) || (could_be_port && !value.contains('/')) {
            ports.extend(value.split(':').filter_map(|part| part.parse::<u16>().ok()));
        }
    }
    let is_told_its_port = words
        .iter()
        .any(|word| word.starts_with("--port") || word.starts_with("--http-port"));
    for word in words
        .iter()
        .take(PROGRAM_WITHIN)
        .filter(|_| !is_told_its_port)
    {
        ports.extend(
            USUAL_PORTS
                .iter()
                .filter(|(name, _)| *name == program(word))
                .map(|(_, port)| port),
        );
    }
    ports
}

/// llama.cpp's `--sleep-idle-seconds`, which is off below 1. `None` for another program without it.
pub fn idle_timer(arguments: &[String]) -> Option<IdleTimer> {
    let Some(flag) = arguments
        .iter()
        .rposition(|argument| argument == "--sleep-idle-seconds")
    else {
        return (program(arguments.first()?) == "llama-server").then_some(IdleTimer::None);
    };
    let seconds = arguments
        .get(flag + 1)
        .and_then(|seconds| seconds.parse().ok())
        .filter(|seconds| *seconds > 0);
    Some(seconds.map_or(IdleTimer::None, |seconds| {
        IdleTimer::Known(Duration::from_secs(seconds))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Vec<String> {
        line.split('|').map(String::from).collect()
    }

    #[test]
    fn a_server_is_known_by_its_port_or_by_its_engines_usual_one() {
        for (line, serves) in [
            ("llama-server|--port|8000", true),
            ("python|serve.py|--port=8000", true),
            ("gunicorn|--bind|0.0.0.0:8000", true),
            ("sh|-c|sleep 900; exec server --port 8000;", true),
            ("/usr/bin/python3|/opt/bin/vllm|serve|org/model", true),
            ("python3|-m|vllm.entrypoints.openai.api_server", true),
            ("vllm|serve|org/model|--port|8001", false),
            ("llama-server|-m|model.gguf", false),
            ("server|--port|18000", false),
            ("python|bench.py|http://localhost:8000/v1", false),
            ("/usr/bin/curl|localhost:8000", false),
            ("python3|-m|http.server|8000", true),
            ("docker|run|-p|8000:80|image", true),
            ("vllm|serve|org/model|--data-parallel-rpc-port|13345", true),
            ("python|eval.py|--max-tokens|8000", false),
            ("vllm|bench|serve|--port|8000", false),
            ("sh|-c|until curl localhost:8000; do sleep 1; done", false),
            ("sleep|8000", false),
            ("", false),
        ] {
            assert_eq!(ports(&split(line)).contains(&8000), serves, "{line}");
        }
    }

    #[test]
    fn an_idle_timer_is_a_positive_number_of_seconds() {
        let timer = |line| idle_timer(&split(line));
        assert_eq!(
            timer("llama-server|--sleep-idle-seconds|900"),
            Some(IdleTimer::Known(Duration::from_secs(900)))
        );
        assert_eq!(
            [
                timer("llama-server|--sleep-idle-seconds|-1"),
                timer("llama-server")
            ],
            [Some(IdleTimer::None); 2]
        );
        assert_eq!(timer("docker-proxy"), None);
    }
}
