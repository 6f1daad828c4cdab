//! EC2 and Auto Scaling, as the gate's provider.

mod query;
mod signer;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::Terminate;
use wattchdog_control::gate::{ActionOutcome, Target};

use crate::http::SendGuard;
use query::{AUTO_SCALING, EC2, Failure, Parameters, Query, Service, text};
pub use signer::Signer;

/// The most that DescribeAutoScalingInstances takes. The other calls take more.
const IDS_A_CALL: usize = 50;
/// Within one permit. After that the gate backs off, and asks for another.
const PAUSES_MS: [u64; 3] = [500, 1000, 2000];
const GROUP_TAG: &str = "aws:autoscaling:groupName";

#[derive(Default)]
pub struct Aws {
    /// In place of each instance's own, which follows from its zone.
    region: Option<String>,
    query: Query,
}

/// One region's share of a call.
struct RegionRequest<'a> {
    aws: &'a Aws,
    region: String,
    permits: &'a [Permit<Terminate>],
    /// `None` for a request that only reads.
    guard: Option<&'a SendGuard>,
}

type Outcomes = BTreeMap<String, ActionOutcome>;

enum Instance {
    Running { is_tagged: bool },
    ShuttingDown,
    Gone,
}

fn confirmation(instance: Option<&Instance>) -> ActionOutcome {
    match instance {
        Some(Instance::Gone) => ActionOutcome::Done,
        Some(Instance::Running { .. } | Instance::ShuttingDown) => ActionOutcome::Begun,
        // EC2 forgets an instance about an hour after its end, and never knows one of another account.
        None => ActionOutcome::NotFound,
    }
}

/// The region and the instance of `aws:///us-west-2-lax-1a/i-0123`.
fn parse(provider_id: &str) -> Option<(Option<String>, &str)> {
    let path = provider_id.strip_prefix("aws://")?;
    let (zone, id) = path.rsplit_once('/')?;
    let digits = id.strip_prefix("i-")?;
    let zone = zone.trim_matches('/');
    let end = zone
        .find(|character: char| character.is_ascii_digit())
        .map(|at| at + zone[at..].bytes().take_while(u8::is_ascii_digit).count());
    let region = end
        .map(|end| &zone[..end])
        .filter(|region| is_region(region));
    (matches!(digits.len(), 8 | 17) && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| (region.map(String::from), id))
}

/// It becomes part of a host name, and a kubelet may have chosen it.
pub fn is_region(text: &str) -> bool {
    text.matches('-').count() >= 2
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn numbered(prefix: &str, ids: &[String]) -> Parameters {
    (1..)
        .zip(ids)
        .map(|(number, id)| (format!("{prefix}.{number}"), id.clone()))
        .collect()
}

fn with(mut parameters: Parameters, more: &[(&str, &str)]) -> Parameters {
    parameters.extend(
        more.iter()
            .map(|(name, value)| (name.to_string(), value.to_string())),
    );
    parameters
}

fn all(ids: &[String], outcome: &ActionOutcome) -> Outcomes {
    ids.iter().map(|id| (id.clone(), outcome.clone())).collect()
}

impl From<Failure> for ActionOutcome {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy(why) => Self::Throttled(why),
            Failure::Refused(why) => Self::Failed(why),
        }
    }
}

impl Aws {
    pub fn new(region: Option<String>) -> Self {
        Self {
            region,
            query: Query::default(),
        }
    }

    pub async fn has_credentials(&self) -> Result<(), String> {
        self.query
            .credentials(self.region.as_deref().unwrap_or("us-east-1"))
            .await
            .map(drop)
    }

    /// Runs `request` on the nodes of each region, and gives every node its outcome.
    async fn by_region<'a>(
        &'a self,
        nodes: &[&Target],
        permits: &'a [Permit<Terminate>],
        guard: Option<&'a SendGuard>,
        request: impl AsyncFn(&RegionRequest<'a>, &[String]) -> Result<Outcomes, Failure>,
    ) -> Vec<ActionOutcome> {
        let place = |node: &&Target| {
            let (region, id) = parse(&node.provider_id)?;
            let usual = || std::env::var("AWS_REGION").ok();
            Some((
                self.region.clone().or(region).or_else(usual)?,
                id.to_owned(),
            ))
        };
        let (places, mut regions) = (
            Vec::from_iter(nodes.iter().map(place)),
            BTreeMap::<_, Vec<_>>::new(),
        );
        places
            .iter()
            .flatten()
            .for_each(|(region, id)| regions.entry(region.clone()).or_default().push(id.clone()));
        let mut outcomes = Outcomes::new();
        for (region, ids) in regions {
            let regional = RegionRequest {
                aws: self,
                region,
                permits,
                guard,
            };
            for ids in ids.chunks(IDS_A_CALL) {
                outcomes.extend(
                    request(&regional, ids)
                        .await
                        .unwrap_or_else(|failure| all(ids, &failure.into())),
                );
            }
        }
        let outcome = |(place, node): (Option<(String, String)>, &&Target)| {
            let unknown = || {
                ActionOutcome::Failed(format!(
                    "its provider id {:?} names no EC2 instance and region",
                    node.provider_id
                ))
            };
            place
                .and_then(|(_, id)| outcomes.get(&id).cloned())
                .unwrap_or_else(unknown)
        };
        places.into_iter().zip(nodes).map(outcome).collect()
    }
}

impl RegionRequest<'_> {
    async fn once(
        &self,
        service: &Service,
        action: &str,
        parameters: &Parameters,
    ) -> Result<String, Failure> {
        self.may_send()?;
        self.aws
            .query
            .call(service, &self.region, action, parameters, self.guard)
            .await
    }

    fn may_send(&self) -> Result<(), Failure> {
        self.guard
            .map_or(Ok(()), SendGuard::check)
            .map_err(|why| Failure::Busy(why.to_string()))
    }

    async fn call(
        &self,
        service: &Service,
        action: &str,
        parameters: Parameters,
    ) -> Result<String, Failure> {
        for pause in PAUSES_MS {
            match self.once(service, action, &parameters).await {
                Err(Failure::Busy(_)) => {
                    self.may_send()?;
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(pause / 2..=pause)))
                        .await
                }
                result => return result,
            }
        }
        self.once(service, action, &parameters).await
    }

    /// By a filter, with which an unknown id is only missing and no error.
    async fn describe(&self, ids: &[String]) -> Result<BTreeMap<String, Instance>, Failure> {
        let filter = with(
            numbered("Filter.1.Value", ids),
            &[("Filter.1.Name", "instance-id")],
        );
        let reply = self.call(&EC2, "DescribeInstances", filter).await?;
        let instance = |item: roxmltree::Node| {
            let child = |name: &str| {
                item.children()
                    .find(|child| child.tag_name().name() == name)
            };
            let tags = child("tagSet").into_iter().flat_map(|tags| tags.children());
            let instance = match text(child("instanceState")?, "name")? {
                "terminated" => Instance::Gone,
                "shutting-down" => Instance::ShuttingDown,
                _ => Instance::Running {
                    is_tagged: tags
                        .into_iter()
                        .any(|tag| text(tag, "key") == Some(GROUP_TAG)),
                },
            };
            Some((child("instanceId")?.text()?.to_owned(), instance))
        };
        Ok(roxmltree::Document::parse(&reply)
            .iter()
            .flat_map(|all| all.descendants())
            .filter_map(instance)
            .collect())
    }

    /// Each one's group and life-cycle state. A tag outlives a detachment, so the group is asked.
    async fn memberships(
        &self,
        found: &BTreeMap<String, Instance>,
    ) -> Result<BTreeMap<String, (String, String)>, Failure> {
        let tagged = found
            .iter()
            .filter(|(_, instance)| matches!(instance, Instance::Running { is_tagged: true }));
        let ids = Vec::from_iter(tagged.map(|(id, _)| id.clone()));
        if ids.is_empty() {
            return Ok(BTreeMap::new());
        }
        let reply = self
            .call(
                &AUTO_SCALING,
                "DescribeAutoScalingInstances",
                numbered("InstanceIds.member", &ids),
            )
            .await?;
        let member = |item: roxmltree::Node| {
            let field = |name| {
                text(item, name)
                    .map(String::from)
                    .filter(|_| item.tag_name().name() == "member")
            };
            Some((
                field("InstanceId")?,
                (field("AutoScalingGroupName")?, field("LifecycleState")?),
            ))
        };
        Ok(roxmltree::Document::parse(&reply)
            .iter()
            .flat_map(|all| all.descendants())
            .filter_map(member)
            .collect())
    }

    async fn terminate(&self, ids: &[String]) -> Result<Outcomes, Failure> {
        let found = self.describe(ids).await?;
        let groups = self.memberships(&found).await;
        let (mut outcomes, mut plain) = (Outcomes::new(), Vec::new());
        for id in ids {
            let outcome = match (found.get(id), groups.as_ref().map(|groups| groups.get(id))) {
                // It may be running in another account, so this is never "gone".
                (None, _) => ActionOutcome::Failed(format!(
                    "this AWS account has no instance {id} in {}",
                    self.region
                )),
                (Some(Instance::Gone), _) => ActionOutcome::Done,
                (Some(Instance::ShuttingDown), _) => ActionOutcome::Begun,
                (Some(Instance::Running { is_tagged: true }), Err(failure)) => {
                    failure.clone().into()
                }
                (_, Ok(Some((_, state)))) if state.ends_with(":Retained") => {
                    ActionOutcome::Failed(format!("its group's lifecycle policy retains {id}"))
                }
                (_, Ok(Some((_, state)))) if state.starts_with("Terminat") => ActionOutcome::Begun,
                (_, Ok(Some((_, state)))) if !state.starts_with("Detach") => {
                    let keep_size = with(
                        Vec::new(),
                        &[
                            ("InstanceId", id),
                            ("ShouldDecrementDesiredCapacity", "false"),
                        ],
                    );
                    let reply = self
                        .call(
                            &AUTO_SCALING,
                            "TerminateInstanceInAutoScalingGroup",
                            keep_size,
                        )
                        .await;
                    reply.map_or_else(ActionOutcome::from, |_| ActionOutcome::Begun)
                }
                _ => {
                    plain.push(id.clone());
                    continue;
                }
            };
            outcomes.insert(id.clone(), outcome);
        }
        // One id that is refused fails its whole call, so a refused call is halved.
        let mut calls = vec![&plain[..]];
        while let Some(ids) = calls.pop().filter(|ids| !ids.is_empty()) {
            match self
                .call(&EC2, "TerminateInstances", numbered("InstanceId", ids))
                .await
            {
                Err(Failure::Refused(_)) if ids.len() > 1 => {
                    calls.extend(ids.chunks(ids.len().div_ceil(2)))
                }
                reply => outcomes.extend(all(
                    ids,
                    &reply.map_or_else(ActionOutcome::from, |_| ActionOutcome::Begun),
                )),
            }
        }
        Ok(outcomes)
    }

    /// Out of its group, with the group's size kept, an instance is replaced while it still runs.
    async fn detach(&self, ids: &[String]) -> Result<Outcomes, Failure> {
        let mut outcomes = all(ids, &ActionOutcome::Done);
        for (id, (group, _)) in self.memberships(&self.describe(ids).await?).await? {
            let more = [
                ("AutoScalingGroupName", &*group),
                ("InstanceIds.member.1", &id),
                ("ShouldDecrementDesiredCapacity", "false"),
            ];
            if let Err(failure) = self
                .call(&AUTO_SCALING, "DetachInstances", with(Vec::new(), &more))
                .await
            {
                outcomes.insert(id, failure.into());
            }
        }
        Ok(outcomes)
    }

    /// One call each, as each has a description of its own, and never a second try.
    async fn report(&self, id: &String) -> (String, ActionOutcome) {
        let permit = self
            .permits
            .iter()
            .find(|permit| permit.on().target.provider_id.ends_with(id));
        let reason = permit.map_or("", |permit| &permit.on().reason);
        let description = wattchdog_text::display::excerpt(&format!("GPU fault: {reason}"), 250);
        let fault = [
            ("InstanceId.1", &**id),
            ("Status", "impaired"),
            ("ReasonCode.1", "other"),
            ("Description", &description),
        ];
        let reply = self
            .once(&EC2, "ReportInstanceStatus", &with(Vec::new(), &fault))
            .await;
        (
            id.clone(),
            reply.map_or_else(ActionOutcome::from, |_| ActionOutcome::Done),
        )
    }
}

fn targets(permits: &[Permit<Terminate>]) -> Vec<&Target> {
    permits.iter().map(|permit| &permit.on().target).collect()
}

impl Aws {
    pub async fn report(
        &self,
        permits: &[Permit<Terminate>],
        send_replacements: bool,
    ) -> Vec<ActionOutcome> {
        let request = async |request: &RegionRequest, ids: &[String]| {
            let mut outcomes =
                Outcomes::from_iter(join_all(ids.iter().map(|id| request.report(id))).await);
            if send_replacements {
                outcomes.extend(
                    request
                        .detach(ids)
                        .await?
                        .into_iter()
                        .filter(|(_, outcome)| *outcome != ActionOutcome::Done),
                );
            }
            Ok(outcomes)
        };
        let nodes = targets(permits);
        SendGuard::run(permits, async |guard| {
            self.by_region(&nodes, permits, Some(guard), request).await
        })
        .await
    }

    pub async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<ActionOutcome> {
        let nodes = targets(permits);
        SendGuard::run(permits, async |guard| {
            self.by_region(&nodes, permits, Some(guard), RegionRequest::terminate)
                .await
        })
        .await
    }

    pub async fn confirm(&self, nodes: &[Target]) -> Vec<ActionOutcome> {
        let request = async |request: &RegionRequest, ids: &[String]| {
            let found = request.describe(ids).await?;
            Ok(ids
                .iter()
                .map(|id| (id.clone(), confirmation(found.get(id))))
                .collect())
        };
        self.by_region(&Vec::from_iter(nodes), &[], None, request)
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_instance_that_ec2_calls_terminated_is_confirmed_as_gone() {
        let instances = [Some(&Instance::Gone), Some(&Instance::ShuttingDown), None];
        assert_eq!(
            instances.map(confirmation),
            [
                ActionOutcome::Done,
                ActionOutcome::Begun,
                ActionOutcome::NotFound
            ]
        );
    }

    #[test]
    fn a_provider_id_gives_its_region_and_nothing_else_passes_for_one() {
        const ID: &str = "i-0123456789abcdef0";
        for (zone, region) in [
            ("us-east-1a", Some("us-east-1")),
            ("us-west-2-lax-1a", Some("us-west-2")),
            ("us-gov-west-1b", Some("us-gov-west-1")),
            ("", None),
            ("example.org?a-b-1a", None),
        ] {
            assert_eq!(
                parse(&format!("aws:///{zone}/{ID}")),
                Some((region.map(String::from), ID))
            );
        }
        for other in [
            "",
            ID,
            "gce://project/zone/i-01234567",
            "aws:///us-east-1a/i-*",
            "aws:///us-east-1a/fargate-ip-10",
        ] {
            assert_eq!(parse(other), None);
        }
    }
}
