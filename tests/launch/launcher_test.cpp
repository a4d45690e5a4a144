// The variables are those that each launcher was seen to set, or that its manual lists.
#include <lockstep/launch/detail/devices/impl.hpp>
#include <lockstep/launch/devices.hpp>
#include <lockstep/launch/hostfile.hpp>
#include <lockstep/launch/hostfile_world.hpp>

#include "fuzz/scoped_environment.hpp"
#include "support/check.hpp"

using ls::detail::text;

namespace {

ls::world_description world_of(std::string_view variables) {
  const scoped_environment environment(variables);
  return ls::describe_world();
}

/// Such as "torchrun 5/8 local 1/4 node 1 at head:29500", with ? for what is not told.
std::string summary(const ls::world_description& world) {
  const auto maybe = [](std::optional<int> number) { return number ? text(*number) : "?"; };
  return text(ls::name_of(world.launcher), " ", world.rank, "/", world.size, " local ",
              maybe(world.local_rank), "/", maybe(world.local_size), " node ",
              maybe(world.node_rank), " at ", world.master_address, ":", maybe(world.master_port));
}

std::string read(std::string_view variables) { return summary(world_of(variables)); }

void check_refused(std::string_view variables, std::string_view setting, std::string_view said) {
  CAPTURE(variables);
  const auto refused = thrown_by<ls::launch_error>([&] { world_of(variables); });
  CHECK(refused.setting == setting);
  CHECK_SAYS(refused, said);
}

constexpr std::string_view torchrun =
    "RANK=5\nWORLD_SIZE=8\nLOCAL_RANK=1\nLOCAL_WORLD_SIZE=4\nGROUP_RANK=1\nMASTER_ADDR=head\n"
    "MASTER_PORT=29500\nTORCHELASTIC_RUN_ID=none\n";
constexpr std::string_view open_mpi =
    "OMPI_COMM_WORLD_RANK=1\nOMPI_COMM_WORLD_SIZE=2\nOMPI_COMM_WORLD_LOCAL_RANK=0\n"
    "OMPI_COMM_WORLD_LOCAL_SIZE=1\nOMPI_COMM_WORLD_NODE_RANK=0\nPMIX_NAMESPACE=77\n";
constexpr std::string_view srun =
    "SLURM_PROCID=6\nSLURM_STEP_NUM_TASKS=7\nSLURM_LOCALID=0\nSLURM_NODEID=3\nSLURM_JOB_ID=9\n"
    "SLURM_STEP_TASKS_PER_NODE=2(x3),1\nSLURM_STEP_NODELIST=n[08-10],login\n";

std::string nodes(std::string_view list) {
  std::string joined;
  for (const std::string& name : ls::expand_node_list(list)) joined += name + " ";
  return joined;
}

std::string gpu_of(int local_rank, std::string_view variables, std::optional<int> count = {}) {
  const scoped_environment environment(variables);
  const auto gpu = ls::choose_gpu({.size = 4, .local_rank = local_rank}, {.device_count = count});
  return text(gpu.ordinal, " ", gpu.id);
}

}  // namespace

TEST_CASE("each launcher's variables are read") {
  CHECK(read("") == "none 0/1 local 0/1 node ? at :?");
  CHECK(read(torchrun) == "torchrun 5/8 local 1/4 node 1 at head:29500");
  CHECK(read("RANK=2\nWORLD_SIZE=6\nLOCAL_RANK=2\nLOCAL_SIZE=4\nCROSS_RANK=1\nCROSS_SIZE=2\n"
             "MASTER_ADDR=[fd00::1]\nMASTER_PORT=29500") ==
        "deepspeed 2/6 local 2/4 node 1 at fd00::1:29500");
  CHECK(read(open_mpi) == "open_mpi 1/2 local 0/1 node ? at :?");
  CHECK(read("PMI_RANK=3\nPMI_SIZE=5\nMPI_LOCALRANKID=2\nMPI_LOCALNRANKS=4") ==
        "mpich 3/5 local 2/4 node ? at :?");
  CHECK(read(srun) == "slurm 6/7 local 0/1 node 3 at n08:?");
  CHECK(read("RANK= 1\r\nWORLD_SIZE=2\nMASTER_ADDR=pod-0\nMASTER_PORT=23456") ==
        "variables 1/2 local ?/? node ? at pod-0:23456");
}

TEST_CASE("the innermost launcher is believed, unless another is asked for") {
  CHECK(read(text(torchrun, open_mpi, srun)) == read(torchrun));
  CHECK(read("RANK=5\nWORLD_SIZE=8\nLOCAL_RANK=1\nSLURM_PROCID=1\nSLURM_NTASKS=2") ==
        "variables 5/8 local 1/? node ? at :?");
  CHECK(read(text(open_mpi, srun)) == read(open_mpi));
  CHECK(read(text(srun, "PMI_RANK=6\nPMI_SIZE=7")) == read(srun));
  CHECK(read(text(srun, "RANK=6\nWORLD_SIZE=7")) == read(srun));
  CHECK(read(text(open_mpi, srun, "LOCKSTEP_LAUNCHER=Slurm")) == read(srun));
  CHECK(read(text(torchrun, "LOCKSTEP_LAUNCHER=none")) == read(""));
  CHECK(read("SLURM_PROCID=0\nSLURM_NTASKS=8\nSLURM_JOB_ID=9") == read(""));  // An sbatch script.
}

TEST_CASE("a job keeps its identity through a restart, and shares it with no other") {
  const auto job = [](std::string_view first, std::string_view rest) {
    return world_of(text(first, "\n", rest)).job;
  };
  CHECK(job("TORCHELASTIC_RESTART_COUNT=1\nRANK=4", torchrun) == job("", torchrun));
  CHECK(job("MASTER_ADDR=localhost", torchrun) == job("", torchrun));
  CHECK(job("MASTER_PORT=29501", torchrun) != job("", torchrun));
  CHECK(job("TORCHELASTIC_RUN_ID=b", torchrun) != job("", torchrun));
  CHECK(job("LOCKSTEP_JOB=b", torchrun) != job("", torchrun));
  CHECK(job("PMIX_NAMESPACE=78", open_mpi) != job("", open_mpi));
  CHECK(job("SLURM_STEP_ID=1", srun) != job("", srun));
  CHECK(job("SLURM_JOB_ID=10", srun) != job("", srun));
  CHECK(job("SLURM_RESTART_COUNT=1", srun) != job("", srun));
}

TEST_CASE("partial, contradictory and out-of-range variables are refused by name") {
  check_refused("RANK=0", "WORLD_SIZE", "RANK is 0 but WORLD_SIZE is not set");
  check_refused("WORLD_SIZE=2", "RANK", "RANK is not set");
  check_refused("LOCAL_RANK=1", "RANK", "LOCAL_RANK is \"1\", but RANK and WORLD_SIZE are not set");
  check_refused("PMI_SIZE=2", "PMI_RANK", "PMI_RANK is not set");
  check_refused("RANK=0\nWORLD_SIZE=65537", "WORLD_SIZE", "from 1 to 65536");
  check_refused("RANK=0\nWORLD_SIZE=0", "WORLD_SIZE", "from 1 to 65536");
  check_refused("LOCKSTEP_LAUNCHER=ray", "LOCKSTEP_LAUNCHER", "none, torchrun, deepspeed");
  check_refused(text("RANK=-1\n", torchrun), "RANK", "from 0 to 7");
  check_refused(text("LOCAL_RANK=4\n", torchrun), "LOCAL_RANK", "from 0 to 3");
  check_refused(text("LOCAL_WORLD_SIZE=9\n", torchrun), "LOCAL_WORLD_SIZE", "from 1 to 8");
  check_refused(text("LOCAL_WORLD_SIZE=8\n", torchrun), "GROUP_RANK", "all 8 ranks on one");
  check_refused(text("MASTER_PORT=65536\n", torchrun), "MASTER_PORT", "\"65536\"");
  check_refused(text("MASTER_ADDR=head:29500\n", torchrun), "MASTER_ADDR", "without a port");
  check_refused(text("RANK=0\n", open_mpi), "RANK", "but OMPI_COMM_WORLD_RANK is \"1\"");
  check_refused(text("RANK=0\nWORLD_SIZE=1\nLOCAL_RANK=0\n", open_mpi), "RANK",
                "LOCKSTEP_LAUNCHER");
  check_refused(text("SLURM_STEP_TASKS_PER_NODE=2(x4)\n", srun), "SLURM_STEP_TASKS_PER_NODE",
                "puts 8 tasks on 4 nodes");
  check_refused(text("SLURM_STEP_TASKS_PER_NODE=2(x3\n", srun), "SLURM_STEP_TASKS_PER_NODE",
                "like 2(x3),1");
  check_refused(text("SLURM_STEP_NODELIST=n[1-\n", srun), "SLURM_STEP_NODELIST", "range");
}

TEST_CASE("node lists expand as Slurm's own library expands them") {
  CHECK(nodes("n[08-10,3],login") == "n08 n09 n10 n3 login ");
  CHECK(nodes("head,gpu[08-10,12]") == "head gpu08 gpu09 gpu10 gpu12 ");
  CHECK(world_of(
            text("SLURM_STEP_NODELIST=head,gpu[08-10,12]\nSLURM_STEP_TASKS_PER_NODE=2(x2),1(x3)\n",
                 srun.substr(0, srun.find("SLURM_STEP_TASKS")), "SLURM_NODEID=4"))
            .master_address == "head");
  CHECK(nodes("r[1-2]n[01-02]") == "r1n01 r1n02 r2n01 r2n02 ");
  CHECK(nodes("n[9-11] a,a") == "n9 n10 n11 a a ");
  CHECK(ls::expand_node_list("n[1-256]x[1-256]").size() == 65536);
  CHECK_REFUSED(ls::launch_error, nodes("n[1-256]x[1-256],a"), "more than 65536");
  CHECK_REFUSED(ls::launch_error, nodes("n[0-999999999]"), "more than 65536");
  CHECK_REFUSED(ls::launch_error, nodes("n[3-1]"), "from \"3\" to \"1\"");
  CHECK_REFUSED(ls::launch_error, nodes("n[1"), "lacks a ]");
  CHECK_REFUSED(ls::launch_error, nodes(std::string(1 << 20, ',') + "a"), "longer than 1048576");
  CHECK_REFUSED(ls::launch_error, nodes(" , "), "names no node");
}

TEST_CASE("the local rank indexes CUDA_VISIBLE_DEVICES") {
  CHECK(gpu_of(3, "") == "3 3");
  CHECK(gpu_of(1, "CUDA_VISIBLE_DEVICES=3, 5") == "1 5");
  CHECK(gpu_of(1, "CUDA_VISIBLE_DEVICES=GPU-ab,MIG-GPU-cd/1/0") == "1 MIG-GPU-cd/1/0");
  CHECK(gpu_of(3, "CUDA_VISIBLE_DEVICES=6") == "0 6");
  CHECK_REFUSED(ls::launch_error, gpu_of(2, "CUDA_VISIBLE_DEVICES=0,2,-1,1"), "sees 2 GPUs");
  CHECK_REFUSED(ls::launch_error, gpu_of(0, "CUDA_VISIBLE_DEVICES="), "sees 0 GPUs");
  CHECK_REFUSED(ls::launch_error, gpu_of(2, "", 2), "local rank 2 but sees 2 GPUs", "unset");
  CHECK_REFUSED(ls::launch_error, gpu_of(0, "CUDA_VISIBLE_DEVICES=1,01"), "\"01\" comes twice");
  CHECK_REFUSED(ls::launch_error, gpu_of(0, "CUDA_VISIBLE_DEVICES=GPU-ab,GPU-abc"), "twice");
  CHECK_REFUSED(ls::launch_error, gpu_of(0, "CUDA_VISIBLE_DEVICES=1gpu2"), "neither an index");
  const scoped_environment environment("");
  CHECK_REFUSED(ls::launch_error,
                ls::choose_gpu({.launcher = ls::launcher_kind::variables, .size = 2}),
                "LOCAL_RANK is not set");
}

TEST_CASE("two ranks on one GPU are named") {
  CHECK_NOTHROW(ls::require_own_gpus({{"a", "1"}, {"a", "10"}, {"b", "1"}, {"b", ""}, {"b", ""}}));
  CHECK_REFUSED(ls::launch_error, ls::require_own_gpus({{"a", "0"}, {"b", "0"}, {"A", "0"}}),
                "ranks 0 and 2 both use GPU 0 of a");
  CHECK(ls::detail::find_shared_gpu({{"a", "GPU-ff"}, {"a", "GPU-12ab"}, {"a", "GPU-12"}}) ==
        std::pair{1, 2});
}

TEST_CASE("a hostfile can stand in for a launcher") {
  const scoped_environment environment("");
  const auto pool = ls::parse_hostfile("a slots=2\nb slots=3");
  CHECK(summary(ls::world_from_hosts(pool, 3)) == "none 3/5 local 1/3 node 1 at a:?");
  CHECK(ls::world_from_hosts(pool, 0).job == ls::world_from_hosts(pool, 4).job);
  CHECK(ls::world_from_hosts(pool, 0).job != ls::world_from_hosts(pool, 0, {.ranks = 4}).job);
  CHECK_REFUSED(ls::argument_error, ls::world_from_hosts(pool, 5), "rank is 5; give 0 to 4");
}

TEST_CASE("any sign of a launcher that cannot be read rules out a world of one") {
  const std::string one_task = "SLURM_PROCID=0\nSLURM_STEP_NUM_TASKS=1\n";
  const std::string by_hand = "RANK=0\nWORLD_SIZE=1\n";
  for (const std::string_view sign :
       {"PMI_ID=0\nMPI_LOCALNRANKS=2", "PMI_ID=0\nMPI_LOCALNRANKS=1", "PMIX_RANK=1",
        "PMIX_RANK=0\nPMIX_NAMESPACE=prterun-a-7@1", "PALS_RANKID=0", "ALPS_APP_PE=0",
        "FLUX_TASK_RANK=0\nFLUX_JOB_SIZE=2", "JSM_NAMESPACE_RANK=0", "MV2_COMM_WORLD_RANK=0"}) {
    for (const std::string& beside : {std::string(), one_task, by_hand}) {
      check_refused(text(beside, sign), "RANK", sign.substr(0, sign.find('=')));
      CHECK(read(text(beside, sign, "\nLOCKSTEP_LAUNCHER=none")) == read(""));
    }
    CHECK(world_of(text("RANK=1\nWORLD_SIZE=2\n", sign)).size == 2);
  }
  for (const std::string_view sign :
       {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_LOCALID"})
    check_refused(text(sign, "=2"), "RANK", sign);
  check_refused(by_hand + "RAY_RAYLET_PID=5\nOMPI_COMM_WORLD_RANK=0\nOMPI_COMM_WORLD_SIZE=2",
                "WORLD_SIZE", "unset");
  check_refused("LOCAL_SIZE=2", "RANK", "LOCAL_SIZE is \"2\"");
  check_refused("SLURM_PROCID=1", "RANK", "SLURM_PROCID is \"1\"");
}

TEST_CASE("a launcher that says it started one process gives a world of one") {
  for (const std::string_view alone :
       {"FLUX_TASK_RANK=0\nFLUX_JOB_SIZE=1", "LOCAL_RANK=0\nLOCAL_WORLD_SIZE=1", "LOCAL_RANK=-1",
        "PMIX_RANK=0\nOMPI_APP_CTX_NUM_PROCS=1",  // MPI_Init of Open MPI 4, with no mpirun.
        "PMIX_RANK=0\nOMPI_COMM_WORLD_RANK=0\nOMPI_COMM_WORLD_SIZE=1",
        "PMIX_RANK=0\nPMIX_NAMESPACE=slurm.pmix.9.0\nSLURM_PROCID=0\nSLURM_STEP_NUM_TASKS=1",
        "PMIX_RANK=3\nRANK=0\nWORLD_SIZE=1\nLOCAL_RANK=0\nTORCHELASTIC_RUN_ID=a",
        "RANK=0\nWORLD_SIZE=1\nLOCAL_RANK=5"}) {
    CAPTURE(alone);
    CHECK(world_of(alone).size == 1);
  }
}

TEST_CASE("Slurm's counts are in the order of the nodes' names, not of their ids") {
  const std::string step =
      "SLURM_STEP_NUM_TASKS=3\nSLURM_STEP_NODELIST=n[1-2]\nSLURM_STEP_TASKS_PER_NODE=1,2\n";
  CHECK(read(step + "SLURM_PROCID=1\nSLURM_LOCALID=1\nSLURM_NODEID=0\nSLURMD_NODENAME=n2") ==
        "slurm 1/3 local 1/2 node 0 at n1:?");
  CHECK(read(step + "SLURM_PROCID=2\nSLURM_LOCALID=0\nSLURM_NODEID=1\nSLURMD_NODENAME=n1") ==
        "slurm 2/3 local 0/1 node 1 at n1:?");
}

TEST_CASE("a task that Slurm has given GPUs of its own takes the first") {
  const auto gpu = [](std::string_view devices) {
    const scoped_environment environment(
        text("SLURM_PROCID=1\nSLURM_LOCALID=1\nSLURM_NODEID=0\nSLURM_STEP_NUM_TASKS=3\n"
             "SLURM_STEP_TASKS_PER_NODE=3\nSLURM_GPUS_ON_NODE=6\nCUDA_VISIBLE_DEVICES=",
             devices));
    return ls::choose_gpu(ls::describe_world()).id;
  };
  CHECK(gpu("2,3\nSLURM_STEP_GPUS=2,3") == "2");
  CHECK(gpu("0,1\nSLURM_STEP_GPUS=2,3") == "0");  // A cgroup numbers them again.
  CHECK(gpu("2,3\nSLURM_GPUS_PER_TASK=2") == "2");
  CHECK(gpu("0,1,2,3,4,5\nSLURM_STEP_GPUS=0,1,2,3,4,5\nSLURM_GPUS_PER_TASK=2") == "1");
  CHECK(gpu("4,5\nSLURM_STEP_GPUS=0,1,2,3,4,5") == "5");  // The job's script has narrowed them.
  // The variable comes from an outer job, and this step's tasks share their GPUs.
  CHECK(gpu("0,1,2\nSLURM_STEP_GPUS=0,1,2\nSLURM_GPUS_PER_TASK=3\nSLURM_GPUS_ON_NODE=3") == "1");
  CHECK(gpu("0,1,2\nSLURM_GPUS_PER_TASK=3\nSLURM_GPUS_ON_NODE=") == "1");
}

TEST_CASE("ranks that are numbered inside a Slurm step of as many tasks pick one job") {
  const std::string task =
      "SLURM_PROCID=0\nSLURM_STEP_NUM_TASKS=2\nSLURM_LOCALID=0\nSLURM_NODEID=0\nSLURM_JOB_ID=9\n"
      "SLURM_STEP_TASKS_PER_NODE=1(x2)\nSLURM_STEP_NODELIST=n[1-2]\n"
      "WORLD_SIZE=2\nMASTER_ADDR=head\nMASTER_PORT=7\n";
  const std::string ray = "RAY_RAYLET_PID=40\n";
  for (const std::string& outer : {task, ray + task}) {
    const auto first = world_of(outer + "RANK=0\nLOCAL_RANK=4");
    const auto second = world_of(outer + "RANK=1\nLOCAL_RANK=5");
    CHECK(first.launcher == second.launcher);
    CHECK(first.job == second.job);
    CHECK(text(first.rank, *first.local_rank, second.rank, *second.local_rank) == "0415");
  }
  // Ray's nodes can be in different steps and jobs.
  CHECK(world_of(ray + task + "RANK=0").job ==
        world_of(ray + "RANK=1\nWORLD_SIZE=2\nMASTER_PORT=7").job);
  CHECK(world_of("RANK=0\nWORLD_SIZE=1\n" + ray + task).size == 1);
}

TEST_CASE("a leftover LOCAL_RANK does not replace the launcher's") {
  const std::string task =
      "SLURM_PROCID=1\nSLURM_STEP_NUM_TASKS=2\nSLURM_LOCALID=1\nRANK=1\nWORLD_SIZE=2\n";
  CHECK(world_of(task + "LOCAL_RANK=0").local_rank == 1);
  CHECK(world_of(task + "LOCAL_RANK=-1").local_rank == 1);
}

TEST_CASE("a LOCAL_RANK that is set by hand may be any GPU's index") {
  for (const std::string_view counts : {"WORLD_SIZE=4", "WORLD_SIZE=4\nLOCAL_WORLD_SIZE=1"}) {
    const scoped_environment environment(text("RANK=1\nLOCAL_RANK=5\n", counts));
    CHECK(ls::choose_gpu(ls::describe_world(), {.device_count = 8}).ordinal == 5);
  }
  check_refused("RANK=1\nWORLD_SIZE=4\nLOCAL_RANK=1024", "LOCAL_RANK", "from 0 to 1023");
}
