// Sparse logistic regression on synthetic data. Workers pull the weights that a batch needs and push their
// gradients, and servers apply them with AdaGrad. Run it with
//
//   make examples && tests/local.sh 2 3 build/examples/logistic_regression
#include <ps/ps.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <random>
#include <unordered_map>
#include <vector>

namespace {

constexpr int kApp = 0;
constexpr int kFeatures = 2000;
constexpr int kFeaturesPerSample = 15;
constexpr int kBatchSamples = 100;
constexpr int kTestSamples = 2000;
constexpr int kRounds = 5;
constexpr int kBatchesPerRound = 40;
constexpr float kLearningRate = 0.5F;

struct Sample {
  std::vector<ps::Key> features;
  bool label;
};

// Ordered, because a request with sorted keys is not copied.
using SparseVector = std::map<ps::Key, float>;

// A sample is positive if most of its features are even, which the model has to find out.
std::vector<Sample> Draw(int count, std::mt19937* random) {
  std::vector<Sample> samples(count);
  for (Sample& sample : samples) {
    int even = 0;
    for (int index = 0; index < kFeaturesPerSample; ++index) {
      const ps::Key feature = (*random)() % kFeatures;
      even += feature % 2 == 0;
      // Each server owns an equal range of all keys, so spread the features over them.
      sample.features.push_back(feature * (ps::kMaxKey / kFeatures));
    }
    sample.label = 2 * even > kFeaturesPerSample;
  }
  return samples;
}

float Predict(const SparseVector& weights, const Sample& sample) {
  float score = 0;
  for (ps::Key feature : sample.features) score += weights.at(feature);
  return 1 / (1 + std::exp(-score));
}

SparseVector PullWeights(ps::KVWorker<float>* worker, const std::vector<Sample>& samples) {
  SparseVector weights;
  for (const Sample& sample : samples) {
    for (ps::Key feature : sample.features) weights[feature] = 0;
  }
  std::vector<ps::Key> keys;
  keys.reserve(weights.size());
  for (const auto& entry : weights) keys.push_back(entry.first);

  std::vector<float> values;
  worker->Wait(worker->Pull(keys, &values));
  for (size_t index = 0; index < keys.size(); ++index) weights[keys[index]] = values[index];
  return weights;
}

void Learn(ps::KVWorker<float>* worker, const std::vector<Sample>& batch) {
  const SparseVector weights = PullWeights(worker, batch);
  SparseVector gradient;
  for (const Sample& sample : batch) {
    const float error = Predict(weights, sample) - sample.label;
    for (ps::Key feature : sample.features) gradient[feature] += error;
  }
  std::vector<ps::Key> keys;
  std::vector<float> values;
  for (const auto& entry : gradient) {
    keys.push_back(entry.first);
    values.push_back(entry.second);
  }
  worker->Wait(worker->Push(keys, values));
}

void Report(ps::KVWorker<float>* worker, int round) {
  std::mt19937 random(0);
  const std::vector<Sample> samples = Draw(kTestSamples, &random);
  const SparseVector weights = PullWeights(worker, samples);
  double loss = 0;
  double correct = 0;
  for (const Sample& sample : samples) {
    const float positive = Predict(weights, sample);
    loss -= std::log(sample.label ? positive : 1 - positive);
    correct += (positive > 0.5F) == sample.label;
  }
  std::printf("round %d: loss %.3f accuracy %.3f\n", round, loss / kTestSamples, correct / kTestSamples);
}

void RunWorker() {
  ps::KVWorker<float> worker(kApp, 0);
  // Seed 0 is that of the test samples.
  std::mt19937 random(1 + ps::MyRank());
  for (int round = 1; round <= kRounds; ++round) {
    for (int batch = 0; batch < kBatchesPerRound; ++batch) Learn(&worker, Draw(kBatchSamples, &random));
    ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup);
    if (ps::MyRank() == 0) Report(&worker, round);
  }
  ps::Finalize(0);
}

struct Weight {
  void Descend(float gradient) {
    squared_gradients += gradient * gradient;
    value -= kLearningRate * gradient / std::sqrt(squared_gradients);
  }

  float value = 0;
  float squared_gradients = 1;
};

void RunServer() {
  // Requests are handled one at a time, so these need no lock.
  std::unordered_map<ps::Key, Weight> weights;
  int updates = 0;
  ps::KVServer<float> server(kApp);
  server.set_request_handle(
      [&](const ps::KVMeta& request, const ps::KVPairs<float>& pairs, ps::KVServer<float>* self) {
        ps::KVPairs<float> reply;
        if (request.push) {
          for (size_t index = 0; index < pairs.keys.size(); ++index) {
            weights[pairs.keys[index]].Descend(pairs.vals[index]);
          }
          ++updates;
        } else {
          reply.keys = pairs.keys;
          for (ps::Key key : pairs.keys) reply.vals.push_back(weights[key].value);
        }
        self->Response(request, reply);
      });
  const int rank = ps::MyRank();
  // Serves until every worker has finalized.
  ps::Finalize(0);
  std::printf("server %d: %zu weights, %d updates\n", rank, weights.size(), updates);
}

}  // namespace

int main() {
  try {
    ps::Start(0);
    if (ps::IsWorker()) {
      RunWorker();
    } else if (ps::IsServer()) {
      RunServer();
    } else {
      ps::Finalize(0);
    }
  } catch (const std::exception& error) {
    // A status other than 0 ends the other nodes too.
    std::fprintf(stderr, "logistic_regression: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
