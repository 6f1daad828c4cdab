//! What a process's arguments say: whether it is a server for a port, and its idle timer.

use std::time::Duration;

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
const CLIENTS: &[&str] = &["wattchdog", "curl", "wget", "nc", "grep", "lsof", "ss", "watch", "tail", "sleep"];

/// A script that is given to `sh -c` is one argument.
fn words(arguments: &[String]) -> Vec<&str> {
    let words = arguments.iter().flat_map(|argument| argument.split_whitespace());
    words.map(|word| word.trim_matches(['"', '\'', ';', '&', ')'])).collect()
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// A process that is wrongly taken for the server only puts a restore off.
pub fn serves_port(arguments: &[String], port: u16) -> bool {
    let words = words(arguments);
    if words.first().is_none_or(|first| CLIENTS.contains(&program(first))) {
        return false;
    }
    let number = port.to_string();
    // As in `--port 8000`, `--port=8000`, `PORT=8000`, `0.0.0.0:8000` and `-p 8000:80`.
    let names_port = |word: &&str| !word.contains('/') && word.split(['=', ':']).any(|part| part == number);
    if words.iter().any(names_port) {
        return true;
    }
    let has_other_port = words.iter().any(|word| word.starts_with("--") && word.contains("port"));
    let takes_port = |word: &&str| USUAL_PORTS.contains(&(program(word), port));
    !has_other_port && words.iter().take(PROGRAM_WITHIN).any(takes_port)
}

/// llama.cpp's `--sleep-idle-seconds`. It is off below 1.
pub fn idle_timer(arguments: &[String]) -> Option<Duration> {
    let flag = arguments.iter().rposition(|argument| argument == "--sleep-idle-seconds")?;
    let seconds = arguments.get(flag + 1)?.parse().ok().filter(|seconds| *seconds > 0)?;
    Some(Duration::from_secs(seconds))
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
            ("sleep|8000", false),
            ("", false),
        ] {
            assert_eq!(serves_port(&split(line), 8000), serves, "{line}");
        }
    }

    #[test]
    fn an_idle_timer_is_a_positive_number_of_seconds() {
        let timer = |line| idle_timer(&split(line));
        assert_eq!(timer("llama-server|--sleep-idle-seconds|900"), Some(Duration::from_secs(900)));
        assert_eq!([timer("llama-server|--sleep-idle-seconds|-1"), timer("llama-server")], [None, None]);
    }
}
