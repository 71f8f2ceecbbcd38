// How slots, prompt rows and mask time are shared. All waits are counted in steps.
#include <list>

#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

std::unique_ptr<core::Program> on_cpu(const Workload& workload) {
  return compile(test::registry(), make_graph(1, Memory::kFull, false),
                 {.name = "cpu", .thread_count = 1, .reproducible = true}, workload);
}

size_t steps_until(Engine& engine, const Reply& reply) {
  size_t count = 0;
  while (!reply.outcome && engine.step()) ++count;
  return count;
}

Request long_reply(const std::string& client, uint64_t group) {
  return {.prompt = random_tokens(5, 1), .max_tokens = 100, .client = client, .group = group};
}

TEST(Fairness, AShortRequestDoesNotWaitBehindManyChoices) {
  for (const char* client : {"same", "other"}) {
    Engine engine(on_cpu({.context_tokens = 200, .sequence_count = 4}));
    std::vector<Reply> choices(128);
    for (Reply& choice : choices) submit(engine, long_reply("same", 1), choice);
    for (int step = 0; step < 10; ++step) engine.step();
    Reply reply;
    submit(engine, {.prompt = {1}, .max_tokens = 1, .client = client, .group = 2}, reply);
    EXPECT_EQ(steps_until(engine, reply), 1) << client;
    // The choice that gave way goes on where it was.
    EXPECT_EQ(steps_until(engine, choices[3]), 90);
    EXPECT_EQ(choices[3].tokens, choices[0].tokens);
  }
}

TEST(FairQueue, GivesTheJobsThatSortingAllWouldGive) {
  std::mt19937 random(5);
  FairQueue queue;
  std::list<Job> jobs;
  for (uint64_t id = 0; id < 3000; ++id) {
    if (jobs.empty() || (jobs.size() < 40 && random() % 2 == 0)) {
      const Request request{.client = std::to_string(random() % 4), .group = random() % 4};
      queue.add(jobs.emplace_back(Job{id, request, Sampler({}, 1), {.tokens = Tokens(random() % 9)}}));
    } else if (const auto job = std::next(jobs.begin(), random() % jobs.size()); random() % 3 == 0) {
      queue.remove(*job);
      jobs.erase(job);
    } else if (job->is_running) {
      queue.suspend(*job, random() % 2 == 0);
    } else {
      queue.start(*job);
    }

    std::vector<Job*> heads;
    for (Job& job : jobs) {
      if (!job.is_running && std::ranges::count(heads, job.group, &Job::group) == 0) heads.push_back(&job);
    }
    std::ranges::sort(heads, {}, [](const Job* job) {
      return std::tuple(job->client->running_count, job->client->turn, job->group->running_count,
                        job->group->turn, job->id);
    });
    ASSERT_EQ(queue.first(), heads.empty() ? nullptr : heads[0]);
    for (const Job& job : jobs) {
      const auto own = std::ranges::find(heads, job.client, &Job::client);
      ASSERT_EQ(queue.first_of(*job.client), own == heads.end() ? nullptr : *own);
    }
    if (heads.size() < 2) continue;
    ASSERT_EQ(queue.second(), heads[1]);
    ASSERT_EQ(queue.shortest_follower(),
              std::ranges::min(std::span(heads).subspan(1), {}, [](const Job* job) {
                return std::pair(job->sequence.tokens.size(), job->id);
              }));
  }
}

TEST(Fairness, WithOneSlotARequestWaitsForOneChoice) {
  Engine engine(on_cpu({200}));
  std::vector<Reply> choices(128);
  for (Reply& choice : choices) submit(engine, long_reply("", 1), choice);
  engine.step();
  Reply reply;
  submit(engine, {.prompt = {1}, .max_tokens = 1, .group = 2}, reply);
  EXPECT_EQ(steps_until(engine, reply), 100);
}

TEST(Fairness, SlotsGoToClientsFirstAndThenToTheirGroups) {
  Engine engine(on_cpu({.context_tokens = 200, .sequence_count = 8}));
  const std::pair<const char*, uint64_t> groups[] = {{"a", 1}, {"b", 2}, {"a", 3}};
  std::list<Reply> replies[3];
  for (size_t i = 0; i < 3; ++i) {
    for (int choice = 0; choice < 8; ++choice)
      submit(engine, long_reply(groups[i].first, groups[i].second), replies[i].emplace_back());
    engine.step();
  }
  std::vector<size_t> gains;
  const auto count_tokens = [&](size_t i) {
    size_t count = 0;
    for (const Reply& reply : replies[i]) count += reply.tokens.size();
    return count;
  };
  for (size_t i = 0; i < 3; ++i) gains.push_back(count_tokens(i));
  for (int step = 0; step < 10; ++step) engine.step();
  for (size_t i = 0; i < 3; ++i) gains[i] = count_tokens(i) - gains[i];
  EXPECT_EQ(gains, std::vector<size_t>({20, 40, 20}));
  EXPECT_EQ(engine.load().preemption_count, 4 + 2);
}

TEST(Fairness, AShortPromptDoesNotWaitBehindALongOneWhichStillProgresses) {
  Engine engine(on_cpu({.context_tokens = 3000, .sequence_count = 2}));
  Reply long_one;
  size_t computed_count = 0;
  submit(engine,
         {.prompt = random_tokens(2000, 1),
          .max_tokens = 1,
          .on_progress = [&](size_t count) { computed_count = count; }},
         long_one);
  engine.step();
  for (uint32_t seed = 2; seed < 6; ++seed) {
    const size_t before = computed_count;
    Reply reply;
    submit(engine, {.prompt = random_tokens(100, seed), .max_tokens = 1}, reply);
    EXPECT_EQ(steps_until(engine, reply), 1);
    EXPECT_EQ(computed_count, before + 100);
  }
  drain(engine);
}

TEST(Fairness, EqualPromptsEndOneAfterAnotherAndClientsTakeTurns) {
  Engine engine(on_cpu({.context_tokens = 1100, .sequence_count = 4}));
  Reply replies[4];
  for (uint32_t i = 0; i < 4; ++i) {
    submit(engine, {.prompt = random_tokens(1024, i), .max_tokens = 1, .client = i < 3 ? "a" : "b"},
           replies[i]);
    if (i == 2) engine.step();
  }
  EXPECT_EQ(steps_until(engine, replies[0]), 1);
  for (const size_t i : {3, 1, 2}) EXPECT_EQ(steps_until(engine, replies[i]), 2) << i;
}

TEST_P(EngineOn, ABeginningThatPromptsHaveInCommonIsComputedOnce) {
  Engine engine(program({.context_tokens = 400, .sequence_count = 3}));
  Reply replies[3];
  for (uint32_t i = 0; i < 3; ++i) {
    Request request{.prompt = random_tokens(200, 1), .max_tokens = 2};
    for (const int32_t token : random_tokens(100, 2 + i)) request.prompt.push_back(token);
    submit(engine, request, replies[i]);
  }
  drain(engine);
  for (const size_t i : {1, 2}) EXPECT_EQ(replies[i].outcome->cached_prompt_tokens, 192);
}

// Each reading of its clock takes a millisecond, so that is what the model takes for a step.
class SlowMasks : public testing::Test {
 protected:
  class Slow : public Constraint {
   public:
    explicit Slow(std::chrono::steady_clock::time_point& now) : now_(now) {}
    void mask(std::span<float>) override { now_ += std::chrono::milliseconds(98); }
    void accept(int32_t) override {}

   private:
    std::chrono::steady_clock::time_point& now_;
  };

  void submit_slow(Reply& reply) {
    submit(engine_, {.prompt = {1}, .max_tokens = 20, .constraint = std::make_shared<Slow>(now_)}, reply);
  }

  std::chrono::steady_clock::time_point now_;
  Engine engine_{on_cpu({.context_tokens = 600, .sequence_count = 3}), nullptr,
                 [this] { return now_ += std::chrono::milliseconds(1); }};
};

TEST_F(SlowMasks, SitOutStepsInsteadOfSlowingOthers) {
  Reply slow;
  Reply plain;
  submit_slow(slow);
  submit(engine_, {.prompt = {2}, .max_tokens = 500}, plain);
  EXPECT_EQ(steps_until(engine_, plain), 500);
  // A token costs it 100 ms, and each step allows it half of one.
  EXPECT_EQ(slow.tokens.size(), 3);
  EXPECT_EQ(steps_until(engine_, slow), 17);
}

TEST_F(SlowMasks, ThatAreEquallySlowStayInOneBatch) {
  Reply replies[3];
  for (Reply& reply : replies) submit_slow(reply);
  EXPECT_EQ(steps_until(engine_, replies[2]), 20);
  EXPECT_FALSE(engine_.step());
}

}  // namespace
}  // namespace aprhost::engine
