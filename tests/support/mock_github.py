"""A mock of the GitHub API calls that `gh` makes for the autopilot, backed by a bare repository.

`gh` is the real program. It runs in a network namespace with no interface, and connects to this
mock over a Unix socket, so it cannot reach any other server.
"""

import json
import re
import shutil
import socketserver
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

HOST = "github.localhost"
REPOSITORY_URL = f"http://{HOST}/acme/sample.git"
PAGE_SIZE = 100
PASSED_CHECKS = [{"name": "tests", "status": "COMPLETED", "conclusion": "SUCCESS"}]
RUNNING_CHECKS = [{"name": "tests", "status": "IN_PROGRESS"}]
FAILED_CHECKS = [{"name": "tests", "status": "COMPLETED", "conclusion": "FAILURE"}]


@dataclass
class MockPullRequest:
    number: int
    branch: str
    base: str
    title: str
    body: str
    draft: bool
    state: str = "OPEN"
    merged_head: str = ""
    merge_commit: str = ""
    from_fork: bool = False
    is_blocked: bool = False
    is_queued: bool = False
    queue_removal: dict | None = None
    reviews: list = field(default_factory=list)

    @property
    def url(self):
        return f"http://{HOST}/acme/sample/pull/{self.number}"


class RequestRejectedError(Exception):
    pass


class MockGitHub:
    """A mock forge that is installed as the `origin` of a sandbox's repository.

    `checks(pull, head)` returns a commit's check runs and its statuses, which have a `context`.
    `suites(pull, head)` returns its check suites. `on_event(event, pull)` is called before the
    response to "create", "retarget", "merging" and "merged" is sent, and `log` records those
    events. If `strict` is set, only an up-to-date branch can be merged. `repositories` has the
    names that requests have addressed. `check_settle_s=None` leaves `autopilot.check_settle` at its
    default.

    With `has_merge_queue`, a merge request only sets `is_queued` and records "queued". `resources`
    maps the end of a GET request's path to its response. `failures` has the (status, message) of
    the next responses. `collections` is like `resources`, for lists that are sent in pages, and
    `collection_requests` records the requests for them.
    """

    def __init__(self, sandbox, method="merge", check_settle_s=0):
        self.sandbox, self.method = sandbox, method
        self.repositories, self._pull_by_head = set(), {}
        self.suites = lambda pull, head: []
        if check_settle_s is not None:
            sandbox.env["FAB_AUTOPILOT_CHECK_SETTLE"] = str(check_settle_s)
        self.pulls, self.log, self.strict = [], [], False
        self.review_comments = []
        self.collections, self.collection_requests = {}, []
        self.has_merge_queue, self.resources, self.failures = False, {}, []
        self.checks = lambda pull, head: []
        self.on_event = lambda event, pull: None
        self.bare, self._clone = sandbox.base / "origin.git", sandbox.base / "forge"
        self._lock = threading.RLock()
        sandbox.run_git("clone", "-q", "--bare", sandbox.root, self.bare)
        sandbox.run_git("clone", "-q", self.bare, self._clone)
        sandbox.run_git("remote", "add", "origin", REPOSITORY_URL)
        sandbox.run_git("config", f"url.{self.bare}.insteadOf", REPOSITORY_URL)
        # A gh without GH_REPO sees only the rewritten URL of origin. Nothing fetches this remote.
        sandbox.run_git("remote", "add", "github", f"https://{HOST}/acme/sample.git")
        socket_path = sandbox.base / "github.sock"
        sandbox.write_file(
            sandbox.home / ".config/gh/config.yml", f"http_unix_socket: {socket_path}\n"
        )
        sandbox.env |= {"GH_HOST": HOST, "GH_TOKEN": "test", "GH_ENTERPRISE_TOKEN": "test"}
        sandbox.write_script(
            "gh", f'exec {shutil.which("unshare")} --net {shutil.which("gh")} "$@"'
        )
        self._server = socketserver.ThreadingUnixStreamServer(str(socket_path), _Handler)
        self._server.github, self._server.daemon_threads = self, True
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def run_git(self, *args, **options):
        return self.sandbox.run_git(*args, cwd=self.bare, **options)

    def disable_rework(self):
        """Make a failed check stop its change at once."""
        self.sandbox.write_file("fab/project/code-review.md", "## Rework Budget\n\nMax cycles: 0\n")

    def get_pull_request(self, change_id):
        return next(pull for pull in self.pulls if f"-{change_id}-" in pull.branch)

    def push_commit(self, branch, path, text):
        """Push a commit that writes `text` to `path` on `branch`, as another user."""
        with self._lock:
            self._check_out_branch(branch)
            self.sandbox.write_file(self._clone / path, text)
            self.sandbox.commit_all(f"Edit {path}", cwd=self._clone)
            self._run_git_in_clone("push", "-q", "origin", f"HEAD:{branch}")

    def merge_pull_request(self, pull, subject=""):
        with self._lock:
            head = self.run_git("rev-parse", pull.branch)
            base = self._check_out_branch(pull.base)
            try:
                if self.method == "rebase":
                    self._run_git_in_clone("checkout", "-q", "--detach", head)
                    self._run_git_in_clone("rebase", "-q", "--force-rebase", base)
                else:
                    merge_flag = "--squash" if self.method == "squash" else "--no-ff"
                    self._run_git_in_clone("merge", "-q", "--no-commit", merge_flag, head)
                    self._run_git_in_clone("commit", "-q", "-m", subject or f"Merge #{pull.number}")
            except AssertionError:
                raise RequestRejectedError("Pull Request is not mergeable") from None
            self._run_git_in_clone("push", "-q", "origin", f"HEAD:{pull.base}")
            pull.state, pull.merged_head = "MERGED", head
            pull.merge_commit = self._run_git_in_clone("rev-parse", "HEAD")

    def handle_request(self, path, request):
        with self._lock:
            if patched := re.fullmatch(r"/repos/(.+)/pulls/(\d+)", path):
                self.repositories.add(patched[1])
                pull = self.pulls[int(patched[2]) - 1]
                pull.base = request["base"]
                return self._record_event("retarget", pull)
            if comments := re.search(r"/pulls/\d+/comments(?:/(\d+)/replies)?", path):
                if comments[1]:
                    self.review_comments.append(request | {"in_reply_to_id": int(comments[1])})
                return self.review_comments
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            variables = request.get("variables") or {}
            if owner := variables.get("owner"):
                self.repositories.add(f"{owner}/{variables.get('repo') or variables['name']}")
            try:
                return {"data": getattr(self, f"_{operation}")(**variables)}
            except RequestRejectedError as error:
                return {"errors": [{"message": str(error)}]}

    def _RepositoryInfo(self, **_):
        allowed = {"merge": "mergeCommit", "squash": "squashMerge", "rebase": "rebaseMerge"}
        fields = {
            "id": "R",
            "name": "sample",
            "owner": {"login": "acme"},
            "nameWithOwner": "acme/sample",
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
            "viewerDefaultMergeMethod": "MERGE",
        }
        merge_methods = {
            f"{name}Allowed": method == self.method for method, name in allowed.items()
        }
        return {"repository": fields | merge_methods}

    def _PullRequest_fields(self):
        """Report that the merge queue's is the only optional field of the schema, if any."""
        return {"PullRequest": {"fields": [{"name": "isInMergeQueue"}] * self.has_merge_queue}}

    def _PullRequest_fields2(self):
        return {}

    def _PullRequestAutoMerge(self, input):
        pull = self.pulls[int(input["pullRequestId"]) - 1]
        pull.is_queued = True
        return self._record_event("queued", pull)

    def _PullRequestQueueState(self, number, **_):
        pull = self.pulls[number - 1]
        self._record_event("queue-polled", pull)
        removals = {"nodes": [pull.queue_removal] if pull.queue_removal else []}
        node = {"isInMergeQueue": pull.is_queued, "timelineItems": removals}
        return {"repository": {"pullRequest": node}}

    def _PullRequestList(self, headBranch, **_):
        nodes = [self._build_node(pull) for pull in self.pulls if pull.branch == headBranch]
        return {"repository": {"pullRequests": {"nodes": nodes, "totalCount": len(nodes)}}}

    def _PullRequestForBranch(self, headRefName, **_):
        return self._PullRequestList(headRefName)

    def _PullRequestByNumber(self, pr_number, **_):
        return {"repository": {"pullRequest": self._build_node(self.pulls[pr_number - 1])}}

    def _CommitCheckContexts(self, commit, cursor="0", **_):
        checks = self.checks(self._pull_by_head.get(commit), commit)
        nodes = [_build_context_node(index, check) for index, check in enumerate(checks)]
        rollup = {"contexts": _get_page(nodes, cursor)} if nodes else None
        return {"repository": {"object": {"statusCheckRollup": rollup}}}

    def _CommitCheckSuites(self, commit, cursor="0", **_):
        # An installed app that ignores a commit leaves its suite queued.
        idle_suite = {"id": "idle", "status": "QUEUED", "conclusion": None, "workflowRun": None}
        nodes = [idle_suite, *self.suites(self._pull_by_head.get(commit), commit)]
        return {"repository": {"object": {"checkSuites": _get_page(nodes, cursor)}}}

    def _PullRequestCreate(self, input):
        branch, base = input["headRefName"], input["baseRefName"]
        self.run_git("rev-parse", branch, base)
        attributes = (input["title"], input["body"], input["draft"])
        self.pulls.append(pull := MockPullRequest(len(self.pulls) + 1, branch, base, *attributes))
        self._record_event("create", pull)
        return {"createPullRequest": {"pullRequest": {"id": str(pull.number), "url": pull.url}}}

    def _PullRequestReadyForReview(self, input):
        self.pulls[int(input["pullRequestId"]) - 1].draft = False
        return {}

    def _PullRequestMerge(self, input):
        pull = self.pulls[int(input["pullRequestId"]) - 1]
        self._record_event("merging", pull)
        if pull.draft or input["mergeMethod"].lower() != self.method:
            raise RequestRejectedError("This merge is not allowed")
        if input["expectedHeadOid"] != self.run_git("rev-parse", pull.branch):
            raise RequestRejectedError("Head branch was modified. Review and try the merge again.")
        self.merge_pull_request(pull, input.get("commitHeadline", ""))
        return self._record_event("merged", pull)

    def _build_node(self, pull):
        head = pull.merged_head or self.run_git("rev-parse", pull.branch)
        behind = self.strict and self.run_git("rev-list", f"{head}..{pull.base}")
        self._pull_by_head[head] = pull
        return {
            "id": str(pull.number),
            "number": pull.number,
            "url": pull.url,
            "title": pull.title,
            "state": pull.state,
            "isDraft": pull.draft,
            "baseRefName": pull.base,
            "headRefName": pull.branch,
            "headRefOid": head,
            "headRepositoryOwner": {"login": "acme"},
            "isCrossRepository": pull.from_fork,
            "mergeStateStatus": "BEHIND" if behind else "BLOCKED" if pull.is_blocked else "CLEAN",
            "isMergeQueueEnabled": self.has_merge_queue,
            "reviews": {"nodes": pull.reviews},
            "mergeCommit": {"oid": pull.merge_commit} if pull.merge_commit else None,
            "commits": {"nodes": [{"commit": {"oid": head}}]},
        }

    def _record_event(self, event, pull):
        self.log.append((event, pull.branch.split("-")[1]))
        self.on_event(event, pull)
        return {}

    def _check_out_branch(self, branch):
        self._run_git_in_clone("fetch", "-q")
        self._run_git_in_clone("rebase", "--quit", code=None)
        self._run_git_in_clone("reset", "-q", "--hard", f"origin/{branch}")
        return f"origin/{branch}"

    def _run_git_in_clone(self, *args, **options):
        return self.sandbox.run_git(*args, cwd=self._clone, **options)


def _build_context_node(index, check):
    if "context" in check:
        return {"__typename": "StatusContext", "id": f"status-{index}", **check}
    nulls = dict.fromkeys(("conclusion", "startedAt", "completedAt"))
    defaults = {"__typename": "CheckRun", "id": f"run-{index}", "checkSuite": {"id": "app"}}
    return nulls | defaults | check


def _get_page(nodes, cursor):
    end_index = int(cursor) + PAGE_SIZE
    page_info = {"hasNextPage": end_index < len(nodes), "endCursor": str(end_index)}
    return {"nodes": nodes[int(cursor) : end_index], "pageInfo": page_info}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        github = self.server.github
        if github.failures:
            status, message = github.failures.pop(0)
            return self._send_body(status, {"message": message})
        return self._send_body(200, github.handle_request(self.path, request))

    def do_GET(self):
        resources, path = self.server.github.resources, self.path.partition("?")[0]
        for suffix, items in self.server.github.collections.items():
            if path.endswith(suffix):
                return self._send_page(items)
        found = [value for suffix, value in resources.items() if path.endswith(suffix)]
        if found:
            return self._send_body(200, found[0])
        if path.endswith("/comments"):
            return self.do_POST()
        return self._send_body(404, {"message": "Not Found"})

    def _send_page(self, items):
        github = self.server.github
        if github.failures:
            return self.do_POST()
        github.collection_requests.append(self.path)
        url, _, page = self.path.partition("&page=")
        page_number = int(page or 1)
        end_index = page_number * PAGE_SIZE
        link = f'<http://api.{HOST}{url}&page={page_number + 1}>; rel="next"'
        return self._send_body(
            200, items[end_index - PAGE_SIZE : end_index], link if end_index < len(items) else ""
        )

    def _send_body(self, status, value, link=""):
        is_text = isinstance(value, str)
        body = (value if is_text else json.dumps(value)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(body)))
        if link:
            self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(body)

    do_PATCH = do_POST

    def log_message(self, *_):
        pass
