/*
 * FMI 2.0 co-simulation round an exported model. "unit.h" has that model's names and sizes.
 *
 * Sample k is at the start time plus k sample times. It reads the inputs as they are then, and its outputs
 * are held until the next sample. So the master may take steps of any length.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fmi2Functions.h"
#include "unit.h"

#define RESULTS (3 * UNIT_OUTPUTS) /* the centres, the lower edges, and the upper edges */
#define ROUNDING 1e-6              /* in samples: a time so near to a sample is at it */
#define UNUSED(value) (void)(value)

typedef struct {
  double state[UNIT_STATES];
  double inputs[UNIT_INPUTS + 1]; /* C has no empty arrays */
  double held[RESULTS];           /* of the last sample */
  double start_time, time;
  double samples; /* that have been taken */
  int initialised;
} Run;

typedef struct {
  Run run;
  fmi2CallbackLogger logger;
  fmi2ComponentEnvironment environment;
  char *name;
} Instance;

static const double first_inputs[UNIT_INPUTS + 1] = UNIT_FIRST_INPUTS;

static fmi2Status refuse(fmi2Component c, const char *reason) {
  const Instance *instance = c;
  if (instance->logger) instance->logger(instance->environment, instance->name, fmi2Error, "logStatusError", reason);
  return fmi2Error;
}

static Run *run_of(fmi2Component c) { return &((Instance *)c)->run; }

static void take_sample(double *state, const double *inputs, double *results) {
  UNIT_STEP(state, inputs, results, results + UNIT_OUTPUTS, results + 2 * UNIT_OUTPUTS);
}

static double samples_until(const Run *run, double time) { return (time - run->start_time) / UNIT_SAMPLE_TIME; }

/* A model that starts at rest does so at the first inputs. Only the plant moves there, not the band's age. */
static void start(Run *run) {
  double settled[UNIT_STATES];
  long k;
  UNIT_START(run->state);
  if (!UNIT_SETTLING_STEPS || !memcmp(run->inputs, first_inputs, sizeof first_inputs)) return;
  UNIT_START(settled);
  for (k = UNIT_SETTLING_STEPS; k > 0; --k) take_sample(settled, run->inputs, run->held);
  for (k = UNIT_PLANT_FIRST; k < UNIT_PLANT_STOP; ++k) run->state[k] = settled[k];
}

const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }

const char *fmi2GetVersion(void) { return fmi2Version; }

fmi2Status fmi2Reset(fmi2Component c) {
  memset(run_of(c), 0, sizeof(Run));
  memcpy(run_of(c)->inputs, first_inputs, sizeof first_inputs);
  return fmi2OK;
}

void fmi2FreeInstance(fmi2Component c) {
  if (c) free(((Instance *)c)->name);
  free(c);
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean visible, fmi2Boolean logging) {
  Instance *instance;
  UNUSED(resources), UNUSED(visible), UNUSED(logging);
  if (!name || !guid || !(instance = calloc(1, sizeof(Instance)))) return NULL;
  if (callbacks) instance->logger = callbacks->logger, instance->environment = callbacks->componentEnvironment;
  if ((instance->name = malloc(strlen(name) + 1))) {
    strcpy(instance->name, name);
    fmi2Reset(instance);
    if (type == fmi2CoSimulation && !strcmp(guid, UNIT_GUID)) return instance;
    refuse(instance, "This unit is for co-simulation, and with its own modelDescription.xml.");
  }
  fmi2FreeInstance(instance);
  return NULL;
}

fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start_time,
                               fmi2Boolean has_stop_time, fmi2Real stop_time) {
  UNUSED(has_tolerance), UNUSED(tolerance), UNUSED(has_stop_time), UNUSED(stop_time);
  run_of(c)->start_time = run_of(c)->time = start_time;
  return fmi2OK;
}

fmi2Status fmi2ExitInitializationMode(fmi2Component c) {
  start(run_of(c));
  run_of(c)->initialised = 1;
  return fmi2OK;
}

fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference references[], size_t n, const fmi2Real values[]) {
  size_t i;
  for (i = 0; i < n; ++i) {
    if ((double)references[i] >= UNIT_INPUTS) return refuse(c, "Only an input can be set.");
    if (!isfinite(values[i])) return refuse(c, "An input is NaN or infinite.");
    run_of(c)->inputs[references[i]] = values[i];
  }
  return fmi2OK;
}

fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference references[], size_t n, fmi2Real values[]) {
  Run now = *run_of(c); /* a copy, since the inputs of a sample that is due may still change */
  size_t i;
  if (!now.initialised) start(&now);
  if (samples_until(&now, now.time) > now.samples - ROUNDING) take_sample(now.state, now.inputs, now.held);
  for (i = 0; i < n; ++i) {
    const long result = (long)references[i] - UNIT_INPUTS;
    if (references[i] >= UNIT_INPUTS + RESULTS) return refuse(c, "There is no such variable.");
    values[i] = result < 0 ? now.inputs[references[i]] : now.held[result];
  }
  return fmi2OK;
}

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean no_going_back) {
  Run *run = run_of(c);
  int i;
  UNUSED(no_going_back);
  if (!run->initialised) return refuse(c, "The unit has not been initialised.");
  if (!(step >= 0 && isfinite(time + step))) return refuse(c, "A step must go forward by a finite time.");
  run->time = time + step;
  for (; run->samples < samples_until(run, run->time) - ROUNDING; ++run->samples) {
    take_sample(run->state, run->inputs, run->held);
    for (i = 0; i < RESULTS; ++i)
      if (!isfinite(run->held[i])) return refuse(c, "The run diverged: the model is unstable for these inputs.");
  }
  return fmi2OK;
}

fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *saved) {
  if (!*saved && !(*saved = malloc(sizeof(Run)))) return refuse(c, "There is no memory for the state.");
  memcpy(*saved, run_of(c), sizeof(Run));
  return fmi2OK;
}

fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate saved) {
  memcpy(run_of(c), saved, sizeof(Run));
  return fmi2OK;
}

fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *saved) {
  UNUSED(c);
  free(*saved);
  *saved = NULL;
  return fmi2OK;
}

/* The standard wants every function, also those for which this unit has no use. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
#define NOTHING_TO_DO { return fmi2OK; }
#define ONLY_REALS { return n ? refuse(c, "All variables are real.") : fmi2OK; }
#define NOT_OFFERED { return refuse(c, "The unit does not offer this function."); }
#define NO_STATUS { return fmi2Discard; }
typedef const fmi2ValueReference *References;

fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t n, const fmi2String kinds[]) NOTHING_TO_DO
fmi2Status fmi2EnterInitializationMode(fmi2Component c) NOTHING_TO_DO
fmi2Status fmi2Terminate(fmi2Component c) NOTHING_TO_DO
fmi2Status fmi2GetInteger(fmi2Component c, References r, size_t n, fmi2Integer values[]) ONLY_REALS
fmi2Status fmi2GetBoolean(fmi2Component c, References r, size_t n, fmi2Boolean values[]) ONLY_REALS
fmi2Status fmi2GetString(fmi2Component c, References r, size_t n, fmi2String values[]) ONLY_REALS
fmi2Status fmi2SetInteger(fmi2Component c, References r, size_t n, const fmi2Integer values[]) ONLY_REALS
fmi2Status fmi2SetBoolean(fmi2Component c, References r, size_t n, const fmi2Boolean values[]) ONLY_REALS
fmi2Status fmi2SetString(fmi2Component c, References r, size_t n, const fmi2String values[]) ONLY_REALS
fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate saved, size_t *size) NOT_OFFERED
fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate saved, fmi2Byte bytes[], size_t size) NOT_OFFERED
fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *saved)
    NOT_OFFERED
fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, References of, size_t n, References by, size_t m,
                                        const fmi2Real direction[], fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2SetRealInputDerivatives(fmi2Component c, References r, size_t n, const fmi2Integer orders[],
                                       const fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c, References r, size_t n, const fmi2Integer orders[],
                                        fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2CancelStep(fmi2Component c) NOT_OFFERED
fmi2Status fmi2GetStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Status *value) NO_STATUS
fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Real *value) NO_STATUS
fmi2Status fmi2GetIntegerStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Integer *value) NO_STATUS
fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Boolean *value) NO_STATUS
fmi2Status fmi2GetStringStatus(fmi2Component c, const fmi2StatusKind kind, fmi2String *value) NO_STATUS
