//! Sets the AWS emulator up, and looks at it, with curl's own signer.

use std::process::Command;

use crate::setting;

pub fn call(service: &str, action: &str, parameters: &[(&str, &str)]) -> String {
    let version = match service {
        "ec2" => "2016-11-15",
        "iam" => "2010-05-08",
        _ => "2011-01-01",
    };
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--user",
        "testing:testing",
        "--aws-sigv4",
        &format!("aws:amz:us-east-1:{service}"),
    ]);
    for (name, value) in [("Action", action), ("Version", version)]
        .iter()
        .chain(parameters)
    {
        curl.args(["--data-urlencode", &format!("{name}={value}")]);
    }
    let reply = String::from_utf8(
        curl.arg(format!("{}/", setting("AWS")))
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(reply.contains(&format!("<{action}Response")), "{reply}");
    reply
}

pub fn all(xml: &str, tag: &str) -> Vec<String> {
    xml.split(&format!("<{tag}>"))
        .skip(1)
        .map(|rest| rest.split('<').next().unwrap().to_owned())
        .collect()
}

pub fn launch() -> String {
    all(
        &call(
            "ec2",
            "RunInstances",
            &[
                ("ImageId", "ami-12c6146b"),
                ("MinCount", "1"),
                ("MaxCount", "1"),
            ],
        ),
        "instanceId",
    )
    .remove(0)
}

pub fn is_running(instance: &str) -> bool {
    all(
        &call("ec2", "DescribeInstances", &[("InstanceId.1", instance)]),
        "name",
    )
    .contains(&"running".to_owned())
}

/// An Auto Scaling group.
pub struct Group(String);

impl Group {
    pub fn of(size: &str) -> Self {
        let name = format!("group-{:x}", fastrand::u32(..));
        let image = [
            ("LaunchConfigurationName", &*name),
            ("ImageId", "ami-12c6146b"),
            ("InstanceType", "p5.48xlarge"),
        ];
        call("autoscaling", "CreateLaunchConfiguration", &image);
        let sizes = [
            ("MinSize", "0"),
            ("MaxSize", "50"),
            ("DesiredCapacity", size),
            ("AvailabilityZones.member.1", "us-east-1a"),
        ];
        call(
            "autoscaling",
            "CreateAutoScalingGroup",
            &[&[("AutoScalingGroupName", &*name), image[0]], &sizes[..]].concat(),
        );
        Self(name)
    }

    pub fn instances(&self) -> Vec<String> {
        all(
            &call(
                "autoscaling",
                "DescribeAutoScalingGroups",
                &[("AutoScalingGroupNames.member.1", &self.0)],
            ),
            "InstanceId",
        )
    }
}

/// While this lives, the emulator checks signatures and rights, as AWS does.
pub struct Strictness;

fn unchecked_calls(count: &str) {
    let url = format!("{}/moto-api/reset-auth", setting("AWS"));
    let args = [
        "-fsS",
        "--noproxy",
        "*",
        "-H",
        "Content-Type: text/plain",
        "-d",
        count,
        &url,
    ];
    assert!(
        Command::new("curl")
            .args(args)
            .output()
            .unwrap()
            .status
            .success()
    );
}

impl Strictness {
    pub fn begin() -> Self {
        unchecked_calls("0");
        Self
    }
}

impl Drop for Strictness {
    fn drop(&mut self) {
        unchecked_calls("inf");
    }
}
