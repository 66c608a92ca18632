import static org.junit.jupiter.api.Assertions.assertEquals;

import io.fabric8.kubeapitest.junit.EnableKubeAPIServer;
import io.fabric8.kubeapitest.junit.KubeConfig;
import io.fabric8.kubernetes.api.model.PodBuilder;
import io.fabric8.kubernetes.client.Config;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

@EnableKubeAPIServer
class ClusterTest {
  @KubeConfig static String kubeconfig;

  @Test
  void aPodBecomesReady() {
    var config = Config.fromKubeconfig(kubeconfig);
    try (var client = new KubernetesClientBuilder().withConfig(config).build()) {
      var pod =
          new PodBuilder()
              .withNewMetadata().withNamespace("default").withName("web").endMetadata()
              .withNewSpec().addNewContainer().withName("web").withImage("web:1").endContainer().endSpec()
              .build();
      client.resource(pod).create();
      var ready = client.resource(pod).waitUntilReady(30, TimeUnit.SECONDS);
      assertEquals("node-1", ready.getSpec().getNodeName());
    }
  }
}
